#include "sampling/sampler.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <set>
#include <vector>

namespace estafet {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// On a grid, so that there are ties.
std::vector<float> random_logits(size_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, 2);
  std::vector<float> logits(size);
  for (float& logit : logits) logit = std::round(normal(random) * 4) / 4;
  return logits;
}

std::vector<TokenId> ranking_of(const std::vector<float>& logits) {
  std::vector<TokenId> ranking(logits.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::stable_sort(ranking, [&](TokenId left, TokenId right) { return logits[left] > logits[right]; });
  return ranking;
}

// By sorting, in double precision.
std::vector<double> reference_distribution(const std::vector<float>& logits, const SamplingParams& params) {
  std::vector<TokenId> kept = ranking_of(logits);
  const auto weight = [&, peak = double{logits[kept[0]]}](TokenId token) {
    return std::exp((logits[token] - peak) / params.temperature);
  };
  std::erase_if(kept, [&](TokenId token) { return weight(token) < params.min_p; });
  if (params.top_k > 0 && params.top_k < count_of(kept)) kept.resize(params.top_k);
  double total = 0;
  for (const TokenId token : kept) total += weight(token);
  std::vector<double> distribution(logits.size());
  double mass = 0;
  for (const TokenId token : kept) {
    if (mass >= params.top_p * total) break;
    mass += distribution[token] = weight(token);
  }
  for (double& probability : distribution) probability /= mass;
  return distribution;
}

// Pearson's test, with the rare tokens pooled, at five standard deviations.
void expect_drawn_from(const std::vector<int>& counts, const std::vector<double>& distribution) {
  const int draws = std::accumulate(counts.begin(), counts.end(), 0);
  double statistic = 0;
  double expected = 0;
  int observed = 0;
  int bins = 0;
  for (size_t token = 0; token < counts.size(); ++token) {
    ASSERT_TRUE(distribution[token] > 0 || counts[token] == 0) << "drew the excluded token " << token;
    expected += distribution[token] * draws;
    observed += counts[token];
    if (expected < 20) continue;
    statistic += (observed - expected) * (observed - expected) / expected;
    ++bins;
    expected = 0;
    observed = 0;
  }
  EXPECT_LT(statistic, bins + 5 * std::sqrt(2.0 * bins));
}

TokenId pick(std::vector<float> logits, const SamplingParams& params, const std::vector<TokenId>& tokens = {},
             int prompt_length = 0) {
  return sample_token(logits, params, {.tokens = tokens, .prompt_length = prompt_length}).token;
}

// Runs each test on every instruction set that this machine has.
class Sampler : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

std::vector<int64_t> runnable_targets() {
  std::vector<int64_t> targets = {HWY_EMU128};
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_NEON}) {
    if ((hwy::SupportedTargets() & target) != 0) targets.push_back(target);
  }
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Targets, Sampler, testing::ValuesIn(runnable_targets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

TEST_P(Sampler, GreedyAndScoresMatchTheReference) {
  for (const int size : {1, 2, 15, 16, 17, 100, 1025, 151'936}) {
    const std::vector<float> logits = random_logits(size, size);
    const std::vector<TokenId> ranking = ranking_of(logits);
    double total = 0;
    for (const float logit : logits) total += std::exp(double{logit});
    EXPECT_EQ(pick(logits, {.temperature = 0}), ranking[0]);
    const TokenScore score = score_token(logits, ranking[size / 2], 20);
    EXPECT_EQ(score.chosen.rank, size / 2 + 1);
    EXPECT_NEAR(score.chosen.logprob, logits[ranking[size / 2]] - std::log(total), 4e-6);
    ASSERT_EQ(count_of(score.top), std::min(size, 20));
    for (int place = 0; place < count_of(score.top); ++place) {
      EXPECT_EQ(score.top[place], score_token(logits, ranking[place], 0).chosen);
    }
  }
}

TEST_P(Sampler, ScoresComeFromRawLogitsAtAnyAlignment) {
  const std::vector<float> logits = random_logits(1003, 1);
  const SamplingParams params{.temperature = 0.7F, .top_p = 0.9F, .logit_bias = {{5, 3}}, .logprobs = 5};
  const TokenId token = pick(logits, params);
  for (size_t offset = 0; offset < 17; ++offset) {
    std::vector<float> buffer(logits.size() + 32, 1e9);
    std::ranges::copy(logits, &buffer[offset]);
    const Sample sample = sample_token({&buffer[offset], logits.size()}, params, {});
    EXPECT_EQ(sample.token, token);
    EXPECT_EQ(sample.score, score_token(logits, token, 5));
  }
}

TEST_P(Sampler, DrawsFollowTheReferenceDistribution) {
  const std::vector<float> logits = random_logits(601, 2);
  const std::vector<SamplingParams> settings = {
      {},
      {.temperature = 3},
      {.top_k = 7},
      {.top_k = 1},
      {.temperature = 0.7F, .top_p = 0.8F},
      {.temperature = 5, .top_p = 0.05F},
      {.top_p = 1e-30F},
      {.min_p = 0.1F},
      {.min_p = 1},
      {.temperature = 1.5F, .top_k = 40, .top_p = 0.7F, .min_p = 0.05F},
  };
  for (size_t index = 0; index < settings.size(); ++index) {
    SCOPED_TRACE(index);
    std::vector<int> counts(logits.size());
    for (SamplingParams params = settings[index]; params.seed < 5000; ++params.seed) ++counts[pick(logits, params)];
    expect_drawn_from(counts, reference_distribution(logits, settings[index]));
  }
}

TEST_P(Sampler, NeighbouringKeysDrawIndependently) {
  const std::vector<TokenId> tokens(16);
  std::vector<int> counts(64);
  for (uint64_t key = 0; key < 4096; ++key) {
    std::vector<float> logits(counts.size());
    const SamplingHistory history{.tokens = {tokens.data(), key % 16}, .choice = static_cast<int>(key / 16 % 16)};
    ++counts[sample_token(logits, {.seed = key / 256}, history).token];
  }
  expect_drawn_from(counts, std::vector<double>(counts.size(), 1.0 / 64));
}

TEST_P(Sampler, ADrawIgnoresWhereThePromptEnds) {
  const std::vector<float> flat(5000);
  EXPECT_EQ(pick(flat, {.seed = 3}, {1, 2, 3}, 1), pick(flat, {.seed = 3}, {4, 5, 6}, 3));
}

TEST_P(Sampler, MasksOutweighBias) {
  const std::vector<float> logits = {4, 3, 2, 1};
  EXPECT_EQ(pick(logits, {.temperature = 0, .logit_bias = {{3, 5}}}), 3);
  EXPECT_EQ(pick(logits, {.temperature = 0, .logit_bias = {{0, 100}}, .allowed_tokens = {3, 2, 2}}), 2);
  const SamplingParams two_first{.temperature = 0, .logit_bias = {{0, 100}}, .min_tokens = 2, .end_tokens = {0, 1, 9}};
  EXPECT_EQ(pick(logits, two_first, {3, 3}, 1), 2);
  EXPECT_EQ(pick(logits, two_first, {3, 3, 3}, 1), 0);
}

TEST_P(Sampler, BannedSequencesLookOnlyAtTheOutput) {
  const SamplingParams params{.temperature = 0, .banned_sequences = {{0}, {2, 3, 1}}};
  EXPECT_EQ(pick({4, 3, 2, 1}, params, {1, 2, 3}, 1), 2);
  EXPECT_EQ(pick({4, 3, 2, 1}, params, {1, 2, 3}, 2), 1);
  EXPECT_EQ(pick({4, 3, 2, 1}, params, {1, 3, 2}, 1), 1);
}

TEST_P(Sampler, PenaltiesMatchTheReference) {
  std::mt19937 random(4);
  const SamplingParams params{.temperature = 0,
                              .repetition_penalty = 2,
                              .presence_penalty = 0.75F,
                              .frequency_penalty = -0.5F,
                              .logit_bias = {{0, 1.5F}}};
  for (unsigned trial = 0; trial < 300; ++trial) {
    const std::vector<float> logits = random_logits(6, trial);
    std::vector<TokenId> tokens(8);
    for (TokenId& token : tokens) token = static_cast<TokenId>(random() % logits.size());
    std::vector<double> expected(logits.begin(), logits.end());
    expected[0] += 1.5;
    for (const TokenId token : std::set(tokens.begin(), tokens.end())) {
      expected[token] *= expected[token] > 0 ? 0.5 : 2;
      const auto in_output = std::count(tokens.begin() + 3, tokens.end(), token);
      if (in_output > 0) expected[token] -= 0.75 - 0.5 * static_cast<double>(in_output);
    }
    EXPECT_EQ(pick(logits, params, tokens, 3), std::ranges::max_element(expected) - expected.begin());
  }
}

TEST_P(Sampler, NanNeverWinsAndInfinityAlwaysDoes) {
  EXPECT_EQ(pick({kNan, -kInfinity, -50, kNan}, {}), 2);
  EXPECT_EQ(pick({kNan, 1e30F, kInfinity}, {}), 2);
  EXPECT_EQ(score_token(std::vector{kNan, 1.0F}, 0, 0).chosen, (RankedToken{0, -kInfinity, 2}));
  EXPECT_EQ(pick({1, 2, 3}, {.allowed_tokens = {1}, .banned_sequences = {{1}}}), 1);
}

TEST_P(Sampler, ExtremeInputYieldsATokenAndNoNan) {
  std::mt19937 random(5);
  const auto any_of = [&](const std::vector<float>& values) { return values[random() % values.size()]; };
  for (uint64_t trial = 0; trial < 3000; ++trial) {
    std::vector<float> logits(1 + random() % 20);
    for (float& logit : logits) logit = any_of({kNan, kInfinity, -kInfinity, 3e38F, -3e38F, 0, -0.0F, 1e-44F, 1});
    const SamplingParams params{.temperature = any_of({0, 1e-44F, 1e-5F, 1, 3e38F, kInfinity}),
                                .top_k = static_cast<int>(random() % 25),
                                .top_p = any_of({0, 1e-44F, 0.5F, 1}),
                                .min_p = any_of({0, 1e-44F, 1}),
                                .repetition_penalty = any_of({0, 1e-44F, 1, 3e38F, kInfinity}),
                                .frequency_penalty = any_of({0, -3e38F, 3e38F}),
                                .seed = trial,
                                .logprobs = 20};
    const std::vector<TokenId> tokens = {0, 0};
    const Sample sample = sample_token(logits, params, {.tokens = tokens});
    ASSERT_TRUE(sample.token >= 0 && sample.token < count_of(logits));
    ASSERT_EQ(sample.score->top.size(), logits.size());
    for (const RankedToken& ranked : sample.score->top) ASSERT_LE(ranked.logprob, 0);
  }
}

}  // namespace
}  // namespace estafet
