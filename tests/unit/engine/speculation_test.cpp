#include <gtest/gtest.h>

#include <numeric>

#include "engine/drafting/lookup_drafters.h"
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

TEST_P(Speculation, AGrammarKeepsItsGuessesAndAddsWhatItForces) {
  start(3);
  Request request = request_of(30);
  request.constraints = {std::make_shared<HashingConstraint>()};
  EXPECT_LT(serve(request, first), request.max_tokens * 3 / 4);

  struct Counting final : Constraint {
    TokenMask next_tokens(std::span<const TokenId> output) override { return {1U << (next = count_of(output) % 20)}; }
    std::optional<TokenMask> suppose(TokenId token) override { return TokenMask{1U << (next = (token + 1) % 20)}; }
    std::optional<TokenId> likely_token(const TokenMask& /*latest*/) override { return next; }

    TokenId next = 0;
  };
  request.constraints = {std::make_shared<Counting>()};
  Leg forced;
  // Twelve, and a few more where the masks for a draft run out of time.
  EXPECT_LE(serve(request, forced), 16);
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

class Suffixes : public testing::Test {
 protected:
  using Tokens = std::vector<TokenId>;

  void reply(const Tokens& tokens, uint64_t salt = 0) {
    drafter.on_ended({.salt = salt}, std::span(tokens).first(tokens.size() - 1), std::span(tokens).last(1));
  }

  Tokens draft(Tokens tokens, uint64_t salt = 0) {
    const DraftRequest request{std::move(tokens), {.tokens = 4}, {.salt = salt}};
    return drafter.propose({&request, 1}).at(0).tokens;
  }

  SuffixDrafter drafter{{.corpus_tokens = 200, .corpus_replies = 4, .length_factor = 2, .least_chance = 0.4}};
};

TEST_F(Suffixes, ComeFromTheSequenceAndFromRepliesOfItsSalt) {
  EXPECT_EQ(draft({1, 2, 3, 4, 5, 1, 2}), (Tokens{3, 4, 5, 1}));
  reply({7, 8, 9, 10, 11}, 1);
  EXPECT_EQ(draft({5, 7, 8}, 1), (Tokens{9, 10, 11}));
  EXPECT_EQ(draft({5, 7, 8}, 2), Tokens{});
  EXPECT_EQ(draft({8}, 1), Tokens{});
}

TEST_F(Suffixes, TheLongestMatchesVote) {
  reply({1, 2, 3, 4});
  reply({1, 2, 3, 5});
  reply({9, 1, 2, 6, 7});
  // Two in three go on with 3, and then only one in three with the latest's 5.
  EXPECT_EQ(draft({1, 2}), Tokens{3});
  EXPECT_EQ(draft({2, 3}), Tokens{5});
  EXPECT_EQ(draft({9, 1, 2}), (Tokens{6, 7}));
}

TEST_F(Suffixes, TheOldestRepliesMakeRoom) {
  for (TokenId first = 10; first < 15; ++first) reply({first, 1, 2});
  EXPECT_EQ(draft({10, 1}), Tokens{});
  EXPECT_EQ(draft({11, 1}), Tokens{2});
  Tokens long_reply(500);
  std::iota(long_reply.begin(), long_reply.end(), 100);
  reply(long_reply);
  EXPECT_EQ(draft({14, 1}), Tokens{});
  EXPECT_EQ(draft({399, 400}), Tokens{});
  EXPECT_EQ(draft({400, 401}), (Tokens{402, 403, 404, 405}));
}

}  // namespace
}  // namespace estafet
