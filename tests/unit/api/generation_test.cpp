#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "api/api_fixture.h"

namespace estafet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using GenerationTest = ApiTest;

Output engine_failure() { return {.finish = FinishReason::kError, .error = Error(ErrorKind::kInternal, "lost")}; }

TEST_F(GenerationTest, TokensAfterAStopStringAreNeitherShownNorCounted) {
  const auto reply = complete(R"({"prompt": "a", "stop": "bc", "return_token_ids": true, "max_tokens": 5})");
  for (const TokenId id : {0, 1, 2}) emit(0, token(id));
  EXPECT_THAT(engine_.stopped, ElementsAre(std::pair<RequestId, int>(0, 0)));
  emit(0, token(3));
  emit(0, token(3, FinishReason::kLength));

  const Json body = reply->json();
  EXPECT_EQ(body["choices"][0]["text"], "a");
  EXPECT_EQ(body["choices"][0]["token_ids"], Json({0, 1, 2}));
  EXPECT_EQ(body["choices"][0]["finish_reason"], "stop");
  EXPECT_EQ(body["usage"]["completion_tokens"], 3);
}

TEST_F(GenerationTest, LogprobsRoundTripAndMinusInfinityIsValidJson) {
  const float awkward = std::nextafter(-0.1F, 0.0F);
  const TokenScore score{.chosen = {1, -std::numeric_limits<float>::infinity(), 4}, .top = {{0, awkward, 1}}};
  const auto reply = complete(R"({"prompt": "a", "logprobs": 1, "max_tokens": 1})");
  emit(0, {.sample = Sample{1, score}, .finish = FinishReason::kLength});

  const Json logprobs = reply->json()["choices"][0]["logprobs"];
  EXPECT_EQ(logprobs["token_logprobs"][0], -9999);
  EXPECT_EQ(logprobs["top_logprobs"][0], Json({{"a", static_cast<double>(awkward)}, {"b", -9999}}));
}

TEST_F(GenerationTest, AnErrorBeforeAnyOutputIsAnHttpStatusEvenForAStream) {
  const auto reply = complete(R"({"prompt": "a", "stream": true})");
  emit(0, engine_failure());
  EXPECT_EQ(reply->status, 500);
  EXPECT_EQ(reply->json()["error"]["type"], "InternalServerError");
  EXPECT_EQ(api().active_requests(), 0);
}

TEST_F(GenerationTest, ALaterErrorIsAnEventAndEndsTheOtherPrompts) {
  const auto reply = complete(R"({"prompt": ["a", "b"], "stream": true})");
  emit(0, token(1));
  emit(0, engine_failure());
  EXPECT_EQ(reply->status, 200);
  EXPECT_EQ(reply->events().back()["error"]["message"], "lost");
  EXPECT_THAT(reply->body, testing::EndsWith("data: [DONE]\n\n"));
  EXPECT_THAT(engine_.aborted, testing::Contains(1));
}

TEST_F(GenerationTest, CachedTokensNeverExceedThePrompt) {
  options_.prompt_tokens_details = true;
  const auto reply = complete(R"({"prompt": "abc"})");
  emit(0, {.sample = Sample{}, .cached_tokens = 16, .finish = FinishReason::kStop});
  EXPECT_EQ(reply->json()["usage"]["prompt_tokens_details"]["cached_tokens"], 3);
}

TEST_F(GenerationTest, EachPromptWithoutASeedGetsItsOwn) {
  complete(R"({"prompt": ["a", "a"]})");
  complete(R"({"prompt": ["a", "a"], "seed": 7})");
  EXPECT_NE(engine_.requests[0].sampling.seed, engine_.requests[1].sampling.seed);
  EXPECT_EQ(engine_.requests[2].sampling.seed, 7U);
  EXPECT_EQ(engine_.requests[3].sampling.seed, 7U);
}

TEST_F(GenerationTest, DrainingRefusesNewWorkAndFinishesTheOld) {
  const auto running = complete(R"({"prompt": "a"})");
  api().begin_drain();
  EXPECT_EQ(begin({.path = "/health"})->status, 503);
  EXPECT_EQ(begin({.path = "/metrics"})->status, 200);
  EXPECT_EQ(complete(R"({"prompt": "a"})")->status, 503);
  EXPECT_EQ(api().active_requests(), 1);

  emit(0, token(1, FinishReason::kLength));
  EXPECT_EQ(running->status, 200);
  EXPECT_EQ(api().active_requests(), 0);
  EXPECT_THAT(engine_.aborted, IsEmpty());
}

TEST_F(GenerationTest, HealthGivesTheEnginesFailure) {
  engine_.state.failure = "out of memory";
  const auto reply = begin({.path = "/health"});
  EXPECT_EQ(reply->status, 503);
  EXPECT_THAT(reply->body, HasSubstr("out of memory"));
}

}  // namespace
}  // namespace estafet
