#include <fmt/format.h>
#include <gmock/gmock.h>

#include <string>

#include "api/api_fixture.h"

namespace estafet {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char* kPrefillParams = R"({"do_remote_decode": true, "do_remote_prefill": false, "remote_host": null})";
constexpr const char* kDecodeParams =
    R"({"do_remote_prefill": true, "remote_host": "127.0.0.1", "remote_port": 5600, "remote_request_id": "r"})";

std::string leg(const std::string& params, const std::string& fields = R"("prompt": "abc")") {
  return fmt::format(R"({{"kv_transfer_params": {}, {}}})", params, fields);
}

class TransferParamsTest : public ApiTest {
 protected:
  TransferParamsTest() { options_.transfer_mode = TransferMode::kPull; }

  // Ends the request with a ticket for its offer.
  void finish_with_ticket(RequestId id, int tokens) {
    Output output = token(1, FinishReason::kLength);
    output.ticket = Ticket{{"127.0.0.1", 5600}, "engine", "life", engine_.requests[id].offer->lease, tokens};
    emit(id, std::move(output));
  }
};

TEST_F(TransferParamsTest, ThePrefillReplyLeadsDecodeToEachPromptsLease) {
  const std::string fields = R"("prompt": ["abc", "d"], "n": 3, "min_tokens": 5, "max_tokens": 9)";
  const auto reply = complete(leg(kPrefillParams, fields), {{"x-request-id", "job"}});
  EXPECT_EQ(engine_.requests[0].choices, 1);
  EXPECT_EQ(engine_.requests[0].max_tokens, 1);
  finish_with_ticket(1, 0);
  finish_with_ticket(0, 33);

  const Json params = reply->json()["kv_transfer_params"];
  EXPECT_THAT(params["remote_request_id"].get<std::string>(), testing::MatchesRegex("cmpl-job-[0-9a-f]{16}"));
  EXPECT_EQ(params["remote_block_ids"].dump(), "[[0,1,2]]");
  EXPECT_EQ(params["transfer_mode"], "pull");
  EXPECT_TRUE(params["remote_blocks_expiry_time"].is_null());

  complete(leg(params.dump(), fields));
  for (const int prompt : {0, 1}) {
    const Request& decode = engine_.requests[2 + prompt];
    EXPECT_EQ(decode.fetch->ticket.lease, engine_.requests[prompt].offer->lease);
    EXPECT_EQ(decode.fetch->ticket.holder, (Endpoint{"127.0.0.1", 5600}));
    EXPECT_EQ(decode.fetch->ticket.incarnation, "life");
    EXPECT_FALSE(decode.fetch->may_precede_offer);
    EXPECT_FALSE(decode.offer);
  }
  EXPECT_NE(engine_.requests[0].offer->lease, engine_.requests[1].offer->lease);
  EXPECT_THAT(engine_.declined_offers, IsEmpty());
}

TEST_F(TransferParamsTest, PushLegsAgreeOnTheLeaseInEitherOrder) {
  options_.transfer_mode = TransferMode::kPush;
  complete(leg(kDecodeParams), {{"X-Request-Id", "job"}});
  const auto prefill = complete(leg(kPrefillParams), {{"X-Request-Id", "job"}});
  EXPECT_TRUE(engine_.requests[0].fetch->may_precede_offer);
  EXPECT_EQ(engine_.requests[0].fetch->ticket.lease, "job/0");
  EXPECT_EQ(engine_.requests[1].offer->lease, "job/0");

  finish_with_ticket(1, 0);
  EXPECT_EQ(prefill->json()["kv_transfer_params"]["remote_block_ids"].dump(), "[[0]]");
  complete(leg(prefill->json()["kv_transfer_params"].dump()), {{"X-Request-Id", "other"}});
  EXPECT_FALSE(engine_.requests[2].fetch->may_precede_offer);
  EXPECT_EQ(engine_.requests[2].fetch->ticket.lease, "job/0");

  complete(leg(R"({"do_remote_decode": true, "transfer_id": "tx"})"), {{"X-Request-Id", "job"}});
  EXPECT_EQ(engine_.requests[3].offer->lease, "tx/0");
}

TEST_F(TransferParamsTest, AConversationComesBackInTheLastChunkAndLeadsPrefillToIt) {
  options_.bidirectional_transfer = true;
  const auto reply = complete(leg(kDecodeParams, R"("prompt": "abc", "stream": true)"));
  EXPECT_EQ(engine_.requests[0].offer->handover, Handover::kConversation);
  emit(0, token(0));
  finish_with_ticket(0, 4);
  EXPECT_FALSE(reply->events().front().contains("kv_transfer_params"));

  const Json params = reply->events().back()["kv_transfer_params"];
  EXPECT_TRUE(params["remote_blocks_expiry_time"].is_number_float());
  complete(leg(params.dump()));
  EXPECT_EQ(engine_.requests[1].fetch->handover, Handover::kConversation);
  EXPECT_EQ(engine_.requests[1].fetch->ticket.lease, engine_.requests[0].offer->lease);
  EXPECT_EQ(engine_.requests[1].offer->handover, Handover::kPrompt);
}

TEST_F(TransferParamsTest, EmptyParamsMeanAPlainRequest) {
  options_.bidirectional_transfer = true;
  for (const char* params : {"{}", "null", R"({"remote_host": null})"}) {
    complete(leg(params));
    EXPECT_FALSE(engine_.requests.back().fetch || engine_.requests.back().offer);
  }
}

TEST_F(TransferParamsTest, AnInstanceWithoutATransferConfigIgnoresThem) {
  options_.transfer_mode = TransferMode::kNone;
  complete(leg(kDecodeParams));
  EXPECT_FALSE(engine_.requests.at(0).fetch);
}

TEST_F(TransferParamsTest, BadParamsAreRefusedByName) {
  const Json changes = Json::parse(R"([["remote_port", 0], ["remote_port", 65536], ["remote_port", "80"],
      ["remote_host", 1], ["remote_host", "a b"], ["remote_host", null], ["remote_request_id", ""], ["tp_size", 0],
      ["do_remote_prefill", "yes"], ["remote_engine_id", []], ["remote_num_tokens", -1], ["remote_block_ids", 3]])");
  for (const Json& change : changes) {
    Json params = Json::parse(kDecodeParams);
    const auto name = change[0].get<std::string>();
    params[name] = change[1];
    const auto reply = complete(leg(params.dump()));
    EXPECT_EQ(reply->status, 400) << change;
    EXPECT_THAT(reply->body, testing::HasSubstr("kv_transfer_params." + name));
  }
}

TEST_F(TransferParamsTest, EveryRefusalDeclinesEachPrompt) {
  const auto expect_declined = [&](const std::string& fields, int status) {
    engine_.declined_fetches.clear();
    engine_.declined_offers.clear();
    EXPECT_EQ(complete(leg(kDecodeParams, R"("prompt": ["a", "b"], )" + fields))->status, status);
    EXPECT_THAT(engine_.declined_fetches, ElementsAre("r/0", "r/1")) << fields;
    EXPECT_EQ(complete(leg(kPrefillParams, R"("prompt": ["a", "b"], )" + fields))->status, status);
    EXPECT_EQ(engine_.declined_offers.size(), 2U) << fields;
  };
  expect_declined(R"("temperature": -1)", 400);
  expect_declined(R"("request_id": 5)", 400);
  expect_declined(R"("model": "other")", 404);
  engine_.capacity = 0;
  expect_declined(R"("n": 1)", 429);
  api().begin_drain();
  expect_declined(R"("n": 1)", 503);
}

TEST_F(TransferParamsTest, ARefusalInAnotherApisTermsDeclinesToo) {
  for (const char* path : {"/v1/responses", "/v1/messages"}) {
    engine_.declined_fetches.clear();
    const auto reply = begin({.method = "POST", .path = path, .body = leg(kDecodeParams, R"("input": 5)")});
    run_until([&] { return !reply->is_open(); });
    EXPECT_EQ(reply->status, 400);
    EXPECT_THAT(engine_.declined_fetches, ElementsAre("r/0")) << path;
  }
}

TEST_F(TransferParamsTest, AQueueThatFillsMidwayAbortsSomePromptsAndDeclinesTheRest) {
  engine_.capacity = 1;
  EXPECT_EQ(complete(leg(kDecodeParams, R"("prompt": ["a", "b", "c"])"))->status, 429);
  EXPECT_THAT(engine_.aborted, ElementsAre(0));
  EXPECT_THAT(engine_.declined_fetches, ElementsAre("r/1", "r/2"));
}

TEST_F(TransferParamsTest, AClientThatLeavesBeforeSubmissionIsDeclined) {
  begin({.method = "POST", .path = "/v1/completions", .body = leg(kDecodeParams)})->hang_up();
  run_until([&] { return api().active_requests() == 0; });
  EXPECT_THAT(engine_.requests, IsEmpty());
  EXPECT_THAT(engine_.declined_fetches, ElementsAre("r/0"));
}

TEST_F(TransferParamsTest, AClientThatLeavesAfterPrefillHasFinishedWithdrawsTheOffer) {
  const auto reply = complete(leg(kPrefillParams));
  engine_.sinks[0](token(1, FinishReason::kLength));
  reply->hang_up();
  run_posted_tasks();
  EXPECT_THAT(engine_.declined_offers, ElementsAre(engine_.requests[0].offer->lease));
  EXPECT_EQ(reply->status, 0);
}

}  // namespace
}  // namespace estafet
