#include <gmock/gmock.h>

#include <map>
#include <string>

#include "base/error.h"
#include "router/relay/client_request.h"
#include "router/relay/transcript.h"

namespace estafet::router {
namespace {

// Compared without regard to the order of members.
std::map<std::string, Json> unordered(const std::string& text) {
  const Json flat = Json::parse(text).flatten();
  const auto& members = flat.get_ref<const Json::object_t&>();
  return {members.begin(), members.end()};
}

ClientRequest client_request(const std::string& body, const http::Headers& headers = {}) {
  return {{.method = "POST", .path = "/v1/completions", .headers = headers, .body = body}, /*spare_seed=*/14};
}

TEST(ClientRequest, ThePrefillLegAsksForOneToken) {
  const ClientRequest request = client_request(
      R"({"prompt": "a", "stream": true, "stream_options": {}, "min_tokens": 3, "max_completion_tokens": 9, "seed": 1})",
      {{"authorization", "Bearer k"}, {"X-Request-Id", "mine"}, {"Cookie", "c"}});
  const http::Request leg = request.prefill_leg("leg", nullptr);
  EXPECT_EQ(leg.headers, (http::Headers{{"Authorization", "Bearer k"}, {"X-Request-Id", "leg"}}));
  EXPECT_EQ(unordered(leg.body), unordered(R"({
      "prompt": "a", "seed": 1, "estafet_spare_seed": 7, "stream": false, "max_tokens": 1, "max_completion_tokens": 1,
      "kv_transfer_params": {"do_remote_decode": true, "do_remote_prefill": false, "remote_engine_id": null,
                             "remote_block_ids": null, "remote_host": null, "remote_port": null}})"));
}

TEST(ClientRequest, APinnedRankReachesEachLegThatMayHaveIt) {
  const ClientRequest request = client_request("{}", {{"x-data-parallel-rank", "3"}});
  EXPECT_EQ(request.decode_leg("leg", nullptr, nullptr).header("X-data-parallel-rank"), "3");
  EXPECT_EQ(request.prefill_leg("leg", nullptr).header("X-data-parallel-rank"), "3");
  EXPECT_EQ(request.prefill_leg("leg", nullptr, 4).header("X-data-parallel-rank"), "3");
  EXPECT_EQ(request.prefill_leg("leg", nullptr, 3).header("X-data-parallel-rank"), std::nullopt);
}

TEST(ClientRequest, AnEarlierTurnsTicketReachesPrefill) {
  const auto leg = client_request("{}").prefill_leg("leg", {{"remote_port", 5}, {"do_remote_decode", false}});
  const Json params = Json::parse(leg.body)["kv_transfer_params"];
  EXPECT_EQ(params["remote_port"], 5);
  EXPECT_EQ(params["do_remote_decode"], true);
}

TEST(ClientRequest, AClientsOwnTransferFieldsNeverReachAnInstance) {
  const ClientRequest request = client_request(
      R"({"kv_transfer_params": {"remote_port": 1}, "kv_transfer_param\u0073": {"remote_port": 2}, "estafet_resume": []})");
  EXPECT_EQ(request.decode_leg("leg", nullptr, nullptr).body, "{}");
  EXPECT_EQ(request.decode_leg("leg", {{"a", 1}}, nullptr).body, R"({"kv_transfer_params":{"a":1}})");
}

TEST(ClientRequest, AStreamIsMadeResumable) {
  const ClientRequest request = client_request(R"({"stream": true, "seed": 18446744073709551615})");
  EXPECT_FALSE(request.wants_token_ids());
  EXPECT_EQ(unordered(request.decode_leg("leg", nullptr, nullptr).body), unordered(R"({
      "stream": true, "seed": 18446744073709551615, "estafet_spare_seed": 7, "estafet_output_token_ids": true})"));
}

TEST(ClientRequest, ScoringIsNotSplit) {
  EXPECT_TRUE(client_request(R"({"echo": true, "logprobs": null})").can_be_split());
  EXPECT_FALSE(client_request(R"({"echo": true, "logprobs": 0})").can_be_split());
  EXPECT_FALSE(client_request(R"({"prompt_logprobs": 1})").can_be_split());
}

TEST(ClientRequest, RefusesWhatIsNotAnObject) {
  for (const std::string& body : {std::string("[]"), std::string("{"), std::string(100000, '[')}) {
    EXPECT_THROW(client_request(body), Error);
  }
}

TEST(PushTicket, HoldsOnlyTheSourceOfAnInstanceThatPushes) {
  Json reply =
      Json::parse(R"({"remote_engine_id": "e", "remote_host": "h", "remote_port": 1, "tp_size": 1, "pp_size": 1,
      "remote_incarnation": "i", "remote_request_id": "old", "transfer_mode": "push"})");
  EXPECT_EQ(unordered(push_ticket(push_source_of(reply), "leg").dump()),
            unordered(R"({"remote_engine_id": "e", "remote_host": "h", "remote_port": 1, "tp_size": 1, "pp_size": 1,
                "remote_request_id": "leg", "do_remote_decode": false, "do_remote_prefill": true})"));
  reply["transfer_mode"] = "pull";
  EXPECT_TRUE(push_source_of(reply).is_null());
}

TEST(Transcript, TwoLegsReadAsOneStream) {
  Transcript transcript("mine", /*wants_token_ids=*/false);
  const auto pass = [&](const char* chunk) { return transcript.pass_chunk(Json::parse(chunk)).value_or("dropped"); };
  transcript.begin_leg("one");
  EXPECT_TRUE(transcript.resume_point().is_null());
  EXPECT_EQ(pass(R"({"id":"cmpl-one","created":1,"choices":[{"index":1,"token_ids":[5,6],"prompt_token_ids":[1],)"
                 R"("logprobs":[-0.10000000149011612],"finish_reason":"stop"}]})"),
            R"({"id":"cmpl-mine","created":1,"choices":[{"index":1,"token_ids":null,"prompt_token_ids":null,)"
            R"("logprobs":[-0.10000000149011612],"finish_reason":"stop"}]})");
  pass(R"({"id":"cmpl-one","created":1,"choices":[{"index":0,"delta":{"role":"assistant"}}]})");
  EXPECT_TRUE(transcript.can_resume());
  EXPECT_EQ(transcript.resume_point().dump(), R"([{"index":0,"token_ids":[]},{"index":1,"token_ids":[5,6]}])");

  transcript.begin_leg("two");
  EXPECT_EQ(pass(R"({"id":"cmpl-two","created":2,"choices":[{"index":1,"token_ids":[],"finish_reason":"stop"}]})"),
            "dropped");
  EXPECT_EQ(pass(R"({"id":"cmpl-two","created":2,"choices":[],"usage":{},"kv_transfer_params":{"a":1}})"),
            R"({"id":"cmpl-mine","created":1,"choices":[],"usage":{}})");
  EXPECT_TRUE(transcript.has_usage());
  EXPECT_EQ(transcript.take_ticket().dump(), R"({"a":1})");
}

TEST(Transcript, TextWithoutItsTokensCannotBeResumed) {
  Transcript transcript(std::nullopt, false);
  transcript.pass_chunk(Json::parse(R"({"choices":[{"index":0,"text":"a"}]})"));
  EXPECT_FALSE(transcript.can_resume());
}

TEST(Transcript, AMalformedChunkIsNotRecorded) {
  Transcript transcript(std::nullopt, true);
  for (const char* chunk : {"null", R"({"choices":[{}]})", R"({"choices":[{"index":0,"token_ids":["a"]}]})"}) {
    EXPECT_ANY_THROW(transcript.pass_chunk(Json::parse(chunk))) << chunk;
  }
  EXPECT_TRUE(transcript.resume_point().is_null());
}

TEST(Transcript, AWholeReplyLosesItsTicket) {
  Transcript transcript("mine", false);
  transcript.begin_leg("leg");
  std::string body = R"({"id":"chatcmpl-leg","kv_transfer_params":{"remote_port":1}})";
  transcript.pass_whole(body);
  EXPECT_EQ(body, R"({"id":"chatcmpl-mine","kv_transfer_params":null})");
}

}  // namespace
}  // namespace estafet::router
