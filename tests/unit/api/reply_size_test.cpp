#include <gmock/gmock.h>

#include "api/api_fixture.h"

namespace estafet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ReplySizeTest : public ApiTest {
 protected:
  // A token with all of its logprobs is a quarter of what one reply may hold.
  ReplySizeTest() {
    options_.vocabulary_size = (1 << 20) - 1;
    options_.max_logprobs = -1;
  }

  static Output scored_token() { return {.sample = Sample{.token = 1, .score = TokenScore{}}}; }
};

TEST_F(ReplySizeTest, AReplyThatAsksForTooMuchIsRefusedAtOnceUnlessItStreams) {
  const auto whole = complete(R"({"prompt": "a", "logprobs": -1, "max_tokens": 5})");
  EXPECT_EQ(whole->status, 400);
  EXPECT_THAT(whole->body, HasSubstr("the limit is 4194304"));
  EXPECT_TRUE(engine_.requests.empty());
  EXPECT_TRUE(complete(R"({"prompt": "a", "logprobs": -1, "max_tokens": 5, "stream": true})")->is_open());
}

TEST_F(ReplySizeTest, AReplyThatGrowsTooLargeIsStopped) {
  const auto reply = complete(R"({"prompt": "a", "logprobs": -1})");
  for (int count = 0; count < 4; ++count) emit(0, scored_token());
  EXPECT_TRUE(reply->is_open());
  emit(0, scored_token());
  EXPECT_EQ(reply->status, 400);
  EXPECT_THAT(engine_.aborted, ElementsAre(0));
}

TEST_F(ReplySizeTest, TheLargestReplyGivesWayWhenAllTogetherAreTooLarge) {
  std::vector<std::shared_ptr<RecordedReply>> replies;
  for (RequestId id = 0; id < 5; ++id) {
    replies.push_back(complete(R"({"prompt": "a", "logprobs": -1})"));
    for (int count = id == 2 ? 4 : 3; count > 0; --count) emit(id, scored_token());
  }
  const auto small = complete(R"({"prompt": "a", "max_tokens": 1})");
  emit(5, token(1, FinishReason::kLength));
  EXPECT_EQ(small->status, 200);
  EXPECT_EQ(replies[2]->status, 429);
  EXPECT_THAT(engine_.aborted, ElementsAre(2));
}

using BatchTest = ApiTest;

TEST_F(BatchTest, PromptsShareTheirFiltersAndLetOtherWorkInBetween) {
  engine_.capacity = 2048;
  const Json body = {{"prompt", Json::array_t(2048, "a")}, {"bad_words", {"ab", "cd"}}, {"allowed_token_ids", {1, 2}}};
  const auto reply = begin({.method = "POST", .path = "/v1/completions", .body = body.dump()});
  while (engine_.requests.empty()) run_posted_tasks();
  EXPECT_LT(engine_.requests.size(), 2048);
  run_until([&] { return engine_.requests.size() == 2048; });

  const SamplingParams& first = engine_.requests.front().sampling;
  const SamplingParams& last = engine_.requests.back().sampling;
  ASSERT_FALSE(first.banned_sequences.empty());
  EXPECT_EQ(first.banned_sequences.begin(), last.banned_sequences.begin());
  EXPECT_EQ(first.allowed_tokens.begin(), last.allowed_tokens.begin());
}

}  // namespace
}  // namespace estafet
