#include <gtest/gtest.h>

#include "engine/drafting/ngram_drafter.h"
#include "engine/simulator/cluster.h"
#include "engine/simulator/solo_run.h"

namespace estafet {
namespace {

class Speculation : public testing::TestWithParam<HashingLayer::Kind> {
 protected:
  void start(int wrong_one_in) {
    cluster.drafting.wrong_one_in = wrong_one_in;
    cluster.add({.geometry = {.pages = 200}, .speculation = SpeculationOptions{.draft_length = 5}});
  }

  static Request request_of(int prompt_length) {
    Request request{.max_tokens = 62, .sampling = {.repetition_penalty = 1.3F, .seed = 5, .logprobs = 0}};
    for (int index = 0; index < prompt_length; ++index) request.prompt.push_back(index * index % 23);
    return request;
  }

  // Returns how many steps it took.
  int serve(const Request& request, Leg& leg) {
    int steps = 0;
    for (leg.submit(cluster, 0, request); !leg.finished(); ++steps) cluster.round();
    EXPECT_TRUE(leg.choices == SoloRun(request, cluster.layers).choices);
    EXPECT_EQ(cluster.members[0].engine->status().held_pages, 0);
    return steps;
  }

  Cluster cluster{1, {{GetParam(), 20}, {GetParam(), 20}}};
  Leg first;
};

TEST_P(Speculation, ACopyOfTheModelDraftsEveryTokenRight) {
  start(0);
  EXPECT_EQ(serve(request_of(30), first), 2 + 60 / 6);
  EXPECT_EQ(cluster.tally[EngineCounter::kDraftTokens], 50);
  EXPECT_EQ(cluster.tally[EngineCounter::kAcceptedDraftTokens], 50);
}

TEST_P(Speculation, ADraftModelCatchesUpWithALongPrompt) {
  start(0);
  EXPECT_LT(serve(request_of(700), first), 20);
  EXPECT_EQ(cluster.tally[EngineCounter::kDraftTokens], cluster.tally[EngineCounter::kAcceptedDraftTokens]);
}

TEST_P(Speculation, TheNextTurnResumesFromVerifiedTokens) {
  start(3);
  Request request = request_of(30);
  serve(request, first);
  EXPECT_GT(cluster.tally[EngineCounter::kDraftTokens], cluster.tally[EngineCounter::kAcceptedDraftTokens]);
  for (const TokenScore& score : first.choices[0]) request.prompt.push_back(score.chosen.token);
  Leg second;
  serve(request, second);
  EXPECT_EQ(second.cached_tokens, 80);
}

TEST_P(Speculation, ARequestCanOptOut) {
  start(0);
  Request request = request_of(30);
  request.speculates = false;
  EXPECT_EQ(serve(request, first), request.max_tokens);
}

INSTANTIATE_TEST_SUITE_P(EachRetention, Speculation,
                         testing::Values(HashingLayer::Kind::kFull, HashingLayer::Kind::kWindow,
                                         HashingLayer::Kind::kState, HashingLayer::Kind::kCompressed));

TEST(NgramDrafter, GoesOnAsTheLongestAndThenTheLatestMatchDid) {
  using Tokens = std::vector<TokenId>;
  const auto draft = [](int shortest, int longest, Tokens tokens) {
    const DraftRequest request{std::move(tokens), {.tokens = 3}};
    return NgramDrafter(shortest, longest).propose({&request, 1}).at(0).tokens;
  };
  const Tokens text{1, 2, 3, 4, 5, 2, 3, 6, 7, 1, 2, 3};
  EXPECT_EQ(draft(2, 3, text), (Tokens{4, 5, 2}));
  EXPECT_EQ(draft(2, 2, text), (Tokens{6, 7, 1}));
  EXPECT_EQ(draft(4, 9, text), Tokens{});
  EXPECT_EQ(draft(1, 9, {8, 9, 8}), (Tokens{9, 8, 9}));
  EXPECT_EQ(draft(1, 1, {8}), Tokens{});
}

}  // namespace
}  // namespace estafet
