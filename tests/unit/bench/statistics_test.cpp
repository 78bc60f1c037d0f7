#include "bench/statistics.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "bench/load.h"
#include "bench/workloads.h"

namespace estafet::bench {
namespace {

using testing::ElementsAre;

TEST(Statistics, QuantilesInterpolateBetweenRanks) {
  const Distribution distribution = distribution_of({40, 10, 30, 20});
  EXPECT_DOUBLE_EQ(distribution.median, 25);
  EXPECT_NEAR(distribution.p99, 39.7, 1e-9);
  EXPECT_DOUBLE_EQ(distribution.worst, 40);
  EXPECT_DOUBLE_EQ(distribution_of({7}).p99, 7);
  EXPECT_DOUBLE_EQ(distribution_of({}).worst, 0);
}

TEST(Statistics, ASummaryLeavesOutFailuresAndGoodputNeedsBothGoals) {
  const LoadTrace trace{.requests = {{0, 100, {{1, 1}, {2, 1}, {3, 1}}, ""},
                                     {0, 100, {{5, 1}, {6, 1}}, ""},
                                     {1, 100, {{2, 1}, {10, 2}}, ""},
                                     {0, 100, {{9, 1}}, "broken"}},
                        .seconds = 10};
  const LoadSummary summary = summarize(trace, {.time_to_first_token = 2, .time_per_output_token = 2});
  EXPECT_EQ(summary.completed, 3);
  EXPECT_EQ(summary.failed, 1);
  EXPECT_EQ(summary.first_error, "broken");
  EXPECT_DOUBLE_EQ(summary.prompt_tokens_per_second, 30);
  EXPECT_DOUBLE_EQ(summary.output_tokens_per_second, 0.8);
  EXPECT_DOUBLE_EQ(summary.good_requests_per_second, 0.1);
  EXPECT_DOUBLE_EQ(summary.time_to_first_token.median, 1);
  EXPECT_DOUBLE_EQ(summary.time_to_first_token.worst, 5);
  EXPECT_DOUBLE_EQ(summary.inter_token_latency.median, 1);
  EXPECT_DOUBLE_EQ(summary.inter_token_latency.worst, 8);
}

TEST(Statistics, EachFigureCoversItsOwnPartOfTheRun) {
  const LoadTrace trace{.requests = {{1, 512, {{3, 2}, {4, 3}, {5, 3}}, ""}}, .seconds = 8};
  EXPECT_DOUBLE_EQ(measured_tokens_per_second({.figure = Figure::kPrefill}, trace), 256);
  EXPECT_DOUBLE_EQ(measured_tokens_per_second({.figure = Figure::kDecode}, trace), 3);
  EXPECT_DOUBLE_EQ(measured_tokens_per_second({.figure = Figure::kOverall}, trace), 1);
}

TEST(Arrivals, AverageTheRateAndFollowTheSeed) {
  const auto times = arrival_times({.requests = 10000, .arrival_rate = 50});
  EXPECT_TRUE(std::ranges::is_sorted(times));
  EXPECT_NEAR(times.back(), 200, 8);
  EXPECT_NE(times[1], arrival_times({.requests = 2, .arrival_rate = 50, .arrival_seed = 1})[1]);
}

TEST(Prompts, StartDifferentlyAndStayInTheVocabulary) {
  PromptSource source(3, 50);
  PromptSource twin(3, 50);
  std::set<TokenId> first_tokens;
  for (int index = 0; index < 50; ++index) {
    const auto prompt = source.next(20);
    ASSERT_EQ(prompt.size(), 20);
    EXPECT_EQ(prompt, twin.next(20));
    EXPECT_LT(std::ranges::max(prompt), 50);
    first_tokens.insert(prompt[0]);
  }
  EXPECT_EQ(first_tokens.size(), 50);
}

TEST(Comparison, ReversesTheOrderEachRoundAndPairsTheRunsOfARound) {
  double turn = 0;
  const Comparison comparison{.runs = take_turns(3, 2, [&](int /*server*/) { return ++turn; })};
  EXPECT_THAT(comparison.runs, ElementsAre(ElementsAre(1, 6), ElementsAre(2, 5), ElementsAre(3, 4)));
  EXPECT_THAT(comparison.ratios(2), ElementsAre(3, 4.0 / 6));
}

}  // namespace
}  // namespace estafet::bench
