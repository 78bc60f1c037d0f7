#include <cmath>
#include <random>

#include "cuda/fixture.h"

namespace estafet::cuda {
namespace {

// One of `choices`.
template <typename T>
T pick(std::mt19937_64& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

SamplingParams random_params(std::mt19937_64& random, int vocabulary) {
  const auto token = [&] { return static_cast<TokenId>(random() % std::min(vocabulary, 12)); };
  SamplingParams params{.temperature = pick(random, {0.0F, 0.3F, 1.0F, 2.0F}),
                        .top_k = pick(random, {0, 0, 1, 5, 40, 1500}),
                        .top_p = pick(random, {1.0F, 0.9F, 0.2F}),
                        .min_p = pick(random, {0.0F, 0.0F, 0.2F}),
                        .repetition_penalty = pick(random, {1.0F, 1.0F, 1.7F}),
                        .presence_penalty = pick(random, {0.0F, 0.0F, 1.5F}),
                        .frequency_penalty = pick(random, {0.0F, 0.0F, -0.5F}),
                        .seed = random(),
                        .min_tokens = pick(random, {0, 100}),
                        .end_tokens = std::vector{token(), vocabulary + 5},
                        .logprobs = pick<std::optional<int>>(random, {std::nullopt, 0, 20, 1100})};
  if (random() % 2 == 0) {
    params.logit_bias = std::vector<std::pair<TokenId, float>>{{token(), 6}, {token(), 5}, {token(), 7}, {token(), -9}};
  }
  if (random() % 3 == 0) params.allowed_tokens = std::vector{token(), token(), token(), token()};
  if (random() % 2 == 0) {
    params.banned_sequences =
        std::vector<std::vector<TokenId>>{{token()}, {token(), token()}, {token(), token()}, {1, token(), token()}};
  }
  return params;
}

void expect_same_samples(const std::vector<Sample>& actual, const std::vector<Sample>& expected) {
  const auto expect_same = [](const RankedToken& left, const RankedToken& right) {
    EXPECT_EQ(std::pair(left.token, left.rank), std::pair(right.token, right.rank));
    EXPECT_THAT(left.logprob, testing::FloatNear(right.logprob, 1e-4F));
  };
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t row = 0; row < actual.size(); ++row) {
    SCOPED_TRACE(row);
    ASSERT_EQ(actual[row].token, expected[row].token);
    ASSERT_EQ(actual[row].score.has_value(), expected[row].score.has_value());
    if (!actual[row].score) continue;
    expect_same(actual[row].score->chosen, expected[row].score->chosen);
    ASSERT_EQ(actual[row].score->top.size(), expected[row].score->top.size());
    for (size_t at = 0; at < actual[row].score->top.size(); ++at) {
      expect_same(actual[row].score->top[at], expected[row].score->top[at]);
    }
  }
}

// Three steps, each launched before the last is collected, so that a sequence's latest token is a placeholder.
std::vector<Sample> sample_steps(Backend& backend, int vocabulary, float resolution) {
  constexpr int kSequences = 24;
  std::mt19937_64 random(vocabulary);
  std::vector<SamplingParams> params;
  params.reserve(kSequences);
  for (int row = 0; row < kSequences; ++row) params.push_back(random_params(random, vocabulary));
  std::vector<std::vector<TokenId>> histories(kSequences, {0, 1 % vocabulary, 0, 1 % vocabulary});
  const TokenMask mask(ceil_div<size_t>(vocabulary, kMaskWordBits), 0x9ab6d5f7U);
  std::vector<Sample> all;
  std::unique_ptr<StepCompletion> running;
  for (int step = 0; step < 3; ++step) {
    std::vector<float> logits = random_values(size_t{1} * kSequences * vocabulary, step, 5);
    for (float& logit : logits) logit = std::round(logit / resolution) * resolution;
    std::vector<TokenId> placeholders(kSequences);
    std::vector<SampleRow> rows;
    for (int row = 0; row < kSequences; ++row) {
      placeholders[row] = placeholder_for(row);
      rows.push_back({.params = &params[row],
                      .sequence = static_cast<uint64_t>(row),
                      .settled = histories[row],
                      .pending = std::span(placeholders).subspan(row, running ? 1 : 0),
                      .prompt_length = 2,
                      .choice = row % 3,
                      .mask = std::span(mask).first(row % 4 == 0 ? mask.size() : 0)});
    }
    const Tensor tensor = filled(backend, 0, kSequences, logits);
    backend.sample(tensor.slice_rows(0, 5), std::span(rows).first(5));
    backend.sample(tensor.slice_rows(5, kSequences - 5), std::span(rows).subspan(5));
    if (const auto earlier = std::exchange(running, backend.finish_step())) {
      for (int row = 0; const Sample& sample : earlier->wait()) {
        histories[row++].push_back(all.emplace_back(sample).token);
      }
    }
  }
  for (const Sample& sample : running->wait()) all.push_back(sample);
  return all;
}

TEST(GpuSampling, DrawsAndScoresAsTheCpuDoes) {
  for (const auto& [vocabulary, resolution] : {std::pair{1, 1.0F}, {14, 0.5F}, {3001, 1e-4F}, {9000, 0.25F}}) {
    SCOPED_TRACE(vocabulary);
    GpuBackend gpu({});
    expect_same_samples(sample_steps(gpu, vocabulary, resolution),
                        sample_steps(*reference_backend(), vocabulary, resolution));
  }
}

TEST(GpuSampling, ReadsNanAndInfinityAsTheCpuDoes) {
  const auto run = [](Backend& backend) {
    const SamplingParams params{.top_k = 3, .top_p = 0.9F, .logprobs = 4};
    const std::vector<float> logits{NAN, NAN,   NAN,   NAN, 1,      NAN, INFINITY,  2,
                                    0,   -0.0F, -0.0F, 0,   -1e30F, 3,   -INFINITY, NAN};
    std::vector<SampleRow> rows(4, {.params = &params});
    rows.back() = {.scored = 2, .top_scores = 9};
    backend.sample(filled(backend, 0, 4, logits), rows);
    return backend.finish_step()->wait();
  };
  GpuBackend gpu({});
  expect_same_samples(run(gpu), run(*reference_backend()));
}

}  // namespace
}  // namespace estafet::cuda
