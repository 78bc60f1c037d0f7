#include <gmock/gmock.h>

#include <numbers>

#include "backend/expert_ops.h"
#include "backend/fixture.h"

namespace estafet {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

struct Routed {
  std::vector<int32_t> experts;
  std::vector<float> weights;
};

// Routes the second of two tokens, whose id is 1.
Routed route_one(const Routing& routing, const std::vector<float>& logits, const std::vector<float>& bias = {},
                 const std::vector<float>& table = {}, const std::vector<float>& factors = {}) {
  const auto backend = make_cpu_backend({.threads = 1});
  const auto load = [&](const std::vector<float>& values) {
    return values.empty() ? nullptr : backend->load_values(Matrix{1, count_of(values), values}.source());
  };
  const Batch batch{.tokens = {0, 1}, .entries = {{.count = 2}}, .output_rows = {1}};
  backend->plan(batch);
  std::vector<int32_t> experts(routing.chosen);
  const Tensor chosen{experts.data(), DType::kInt32, 1, routing.chosen, routing.chosen};
  Matrix weights{1, routing.chosen};
  backend->experts().route({routing, load(bias).get(), load(table).get(), load(factors).get()}, Rows::kOutputs,
                           Matrix{1, count_of(logits), logits}.tensor(), {chosen, weights.tensor()});
  return {experts, weights.values};
}

auto weighs(const std::vector<float>& weights) { return Pointwise(FloatNear(1e-6F), weights); }

TEST(ExpertRouting, WeighsByEachScoring) {
  const float log3 = std::log(3.0F);
  const std::vector<float> logits{0, log3, -log3, 0};
  EXPECT_THAT(route_one({.chosen = 2}, logits).weights, weighs({3 / 16.0F, 9 / 16.0F}));
  EXPECT_THAT(route_one({.chosen = 2, .normalize = true, .scale = 2}, logits).weights, weighs({0.5, 1.5}));
  EXPECT_THAT(route_one({2, Scoring::kSigmoid}, logits).weights, weighs({0.5, 0.75}));
  const float log2 = std::numbers::ln2_v<float>;
  EXPECT_THAT(route_one({2, Scoring::kRootOfSoftplus}, logits).weights, weighs({std::sqrt(log2), std::sqrt(2 * log2)}));
}

TEST(ExpertRouting, BreaksTiesDownwardsAndSurvivesNan) {
  EXPECT_THAT(route_one({.chosen = 3}, {0, 1, 1, 2, 1, 1}).experts, ElementsAre(1, 2, 3));
  EXPECT_THAT(route_one({.chosen = 2, .groups = 3}, {0, 0, 1, 1, 1, 1}).experts, ElementsAre(2, 3));
  EXPECT_THAT(route_one({.chosen = 2, .groups = 2}, {1, NAN, 2, 3}).experts, ElementsAre(0, 1));
}

TEST(ExpertRouting, RanksGroupsByTheirLeaders) {
  const std::vector<float> logits{3, -9, -9, 2, 2, -9};
  EXPECT_THAT(route_one({1, Scoring::kSigmoid, 2, 1, /*group_leaders=*/1}, logits).experts, ElementsAre(0));
  EXPECT_THAT(route_one({1, Scoring::kSigmoid, 2, 1, /*group_leaders=*/2}, logits).experts, ElementsAre(3));
}

TEST(ExpertRouting, ABiasOrATableChoosesButDoesNotWeigh) {
  for (const Routed& routed : {route_one({2, Scoring::kSigmoid}, {0, 5, 0}, {1, 0, 1}),
                               route_one({2, Scoring::kSigmoid}, {0, 5, 0}, {}, {0, 1, 2, 0})}) {
    EXPECT_THAT(routed.experts, ElementsAre(0, 2));
    EXPECT_THAT(routed.weights, weighs({0.5, 0.5}));
  }
}

TEST(ExpertRouting, AFactorWeighsButDoesNotChoose) {
  const Routed routed = route_one({.chosen = 2, .normalize = true}, {1, 0, 1}, {}, {}, {2, 100, -3});
  EXPECT_THAT(routed.experts, ElementsAre(0, 2));
  EXPECT_THAT(routed.weights, weighs({1, -1.5}));
}

TEST(ExpertRouting, LogitsTellApartScoresThatSaturate) {
  EXPECT_THAT(route_one({1, Scoring::kSigmoid}, {30, 40}).experts, ElementsAre(0));
  EXPECT_THAT(route_one({.chosen = 1, .scoring = Scoring::kSigmoid, .by_logits = true}, {30, 40}).experts,
              ElementsAre(1));
}

TEST(ExpertGrouping, WeighsOnTheWayInOrOnTheWayOut) {
  const auto backend = make_cpu_backend({.threads = 1});
  ExpertOps& ops = backend->experts();
  std::vector<int32_t> experts{1, 2, 0, 1};
  const auto grouping = ops.group({experts.data(), DType::kInt32, 2, 2, 2}, 3);
  Matrix input{2, 1, {1, 10}};
  Matrix weights{2, 2, {2, 3, 4, 5}};
  Matrix grouped{4, 1};
  Matrix output{2, 1};
  ops.spread(*grouping, input.tensor(), weights.tensor(), grouped.tensor());
  EXPECT_THAT(grouped.values, ElementsAre(40, 2, 50, 3));
  ops.combine(*grouping, grouped.tensor(), std::nullopt, output.tensor(), /*accumulate=*/false);
  EXPECT_THAT(output.values, ElementsAre(5, 90));
  ops.spread(*grouping, input.tensor(), std::nullopt, grouped.tensor());
  ops.combine(*grouping, grouped.tensor(), weights.tensor(), output.tensor(), /*accumulate=*/true);
  EXPECT_THAT(output.values, ElementsAre(10, 180));
}

class GroupedProduct : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(Kernels, GroupedProduct, KernelTest::choices(), KernelTest::name);

TEST_P(GroupedProduct, HasTheBitsOfEachExpertsOwnProduct) {
  constexpr int kExperts = 5;  // the last gets no token
  constexpr int kOutputs = 37;
  Matrix input = Matrix::random(29, 70, 1);
  Matrix chosen{input.rows, 1};
  for (int token = 0; token < input.rows; ++token) chosen.values[token] = static_cast<float>(token * token % 7 % 4);
  Matrix ones{input.rows, 1, std::vector<float>(input.rows, 1)};

  for (const Quantization quantization : {Quantization::kNone, Quantization::kInt8, Quantization::kInt4}) {
    const auto backend = make_backend(2, {.quantization = quantization});
    std::vector<std::unique_ptr<Linear>> bank(kExperts);
    Matrix expected{input.rows, kOutputs};
    for (int expert = 0; expert < kExperts; ++expert) {
      bank[expert] = backend->load_linear({{Matrix::random(kOutputs, input.columns, 2 + expert).source()}});
      const Matrix all = apply_linear(*backend, *bank[expert], input, kOutputs);
      for (int token = 0; token < input.rows; ++token) {
        if (static_cast<int>(chosen.values[token]) == expert) {
          std::copy_n(all.row(token), kOutputs, expected.row(token));
        }
      }
    }
    ExpertOps& ops = backend->experts();
    const auto grouping = ops.group(chosen.to_indices().tensor().viewed_as(DType::kInt32), kExperts);
    Matrix grouped{input.rows, kOutputs};
    Matrix output{input.rows, kOutputs};
    ops.multiply_tokens(*grouping, bank, input.tensor(), grouped.tensor());
    ops.combine(*grouping, grouped.tensor(), ones.tensor(), output.tensor(), /*accumulate=*/false);
    EXPECT_TRUE(same_bits(output, expected)) << name_of(quantization);
  }
}

}  // namespace
}  // namespace estafet
