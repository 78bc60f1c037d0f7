#include <cmath>
#include <limits>

#include "base/hash.h"
#include "cuda/check/weight_trials.h"
#include "cuda/fixture.h"

namespace estafet::cuda {
namespace {

using Shape = MixtureTrial::Shape;

struct Routed {
  std::vector<int32_t> experts;
  std::vector<float> weights;
};

Routed route_rows(Backend& backend, const Routing& routing, int experts, const std::vector<float>& logits, bool bias) {
  const int tokens = count_of(logits) / experts;
  const auto biases = bias ? backend.load_values(random_source(1, experts, 1, 0.05F)) : nullptr;
  const Batch batch{.tokens = std::vector<TokenId>(tokens), .entries = {{.count = tokens}}};
  backend.plan(batch);
  const Choices choices{backend.buffer(1, tokens, routing.chosen, DType::kInt32),
                        backend.buffer(2, tokens, routing.chosen, DType::kFloat32)};
  backend.experts().route({routing, biases.get()}, Rows::kAll, filled(backend, 0, tokens, logits), choices);
  Routed routed{std::vector<int32_t>(size_t{1} * tokens * routing.chosen), values_of(backend, choices.weights)};
  backend.download(choices.experts, routed.experts.data());
  backend.finish_step()->wait();
  return routed;
}

std::vector<std::pair<int, Routing>> trial_routings() {
  return {{128, {.chosen = 8, .normalize = true}},
          {256,
           {.chosen = 8, .scoring = Scoring::kSigmoid, .groups = 8, .kept_groups = 4, .normalize = true, .scale = 2.5}},
          {160, {.chosen = 6, .groups = 40, .kept_groups = 3, .group_leaders = 1}},
          {1024, {.chosen = 64, .scoring = Scoring::kRootOfSoftplus}},
          {5, {.chosen = 5, .scoring = Scoring::kSigmoid, .by_logits = true}}};
}

TEST(GpuRouting, ChoosesAndWeighsAsTheCpuDoes) {
  GpuBackend gpu({});
  const auto cpu = reference_backend();
  for (const auto& [experts, routing] : trial_routings()) {
    const std::vector<float> logits = random_values(size_t{6} * experts, 1, 4);
    const Routed actual = route_rows(gpu, routing, experts, logits, !routing.by_logits);
    const Routed expected = route_rows(*cpu, routing, experts, logits, !routing.by_logits);
    EXPECT_EQ(actual.experts, expected.experts) << experts;
    EXPECT_LT(relative_error(actual.weights, expected.weights), 1e-5) << experts;
  }
}

TEST(GpuRouting, TiesAndNansGoToTheLowestExperts) {
  GpuBackend gpu({});
  const auto cpu = reference_backend();
  for (const auto& [experts, routing] : trial_routings()) {
    std::vector<float> logits = random_values(size_t{4} * experts, 2, 1.4F);
    for (float& logit : logits) logit = std::round(logit);
    std::fill_n(logits.begin(), experts, std::numeric_limits<float>::quiet_NaN());
    EXPECT_EQ(route_rows(gpu, routing, experts, logits, false).experts,
              route_rows(*cpu, routing, experts, logits, false).experts)
        << experts;
  }
}

TensorSource one_of_each_kind(int expert, int rows, int columns, uint64_t seed) {
  if (expert % 3 == 0) return random_source(rows, columns, seed, 0.3F);
  if (expert % 3 == 1) return random_codes({CodeKind::kFloat8}, rows, columns, seed);
  return random_codes({CodeKind::kZeroPoint, 4, 32, FactorType::kFloat16}, rows, columns, seed, /*reordered=*/true);
}

TensorSource mxfp4_matrix(int /*expert*/, int rows, int columns, uint64_t seed) {
  return random_codes({CodeKind::kFloat4, 4, 32, FactorType::kExponent}, rows, columns, seed);
}

std::vector<Shape> mixture_shapes() {
  return {
      {.experts = 7, .width = 72, .size = 21, .routing = {.chosen = 3, .normalize = true}},
      {.experts = 3, .width = 64, .size = 32, .routing = {.chosen = 2}, .extras = true, .matrix = mxfp4_matrix},
      {.experts = 6, .width = 64, .size = 32, .routing = {.chosen = 3}, .by_table = true, .matrix = one_of_each_kind},
      {.experts = 2,
       .width = 130,
       .size = 16,
       .routing = {.chosen = 1, .scoring = Scoring::kSigmoid, .by_logits = true},
       .weighs_inputs = true,
       .activation = Activation::kSquaredRelu}};
}

void expect_same_in_any_batch(GpuBackend& gpu, const MixtureTrial& trial, std::span<const float> all, int width) {
  for (int tile = -1; tile < count_of(kProductTiles); ++tile) {
    gpu.products().force(tile < 0 ? std::nullopt : std::optional(KernelId::kProduct + tile));
    const int tokens = tile < 0 ? 1 : 2 + 5 * tile;
    const int first = 3 * tile + 4;
    EXPECT_TRUE(same_bits(trial.run(tokens, first), all.subspan(size_t{1} * first * width, size_t{1} * tokens * width)))
        << "tile " << tile;
  }
  gpu.products().force(std::nullopt);
}

TEST(GpuExperts, AgreeWithTheCpuAndGiveATokenTheSameBitsInAnyBatch) {
  GpuBackend gpu({});
  const auto cpu = reference_backend(DType::kFloat32);
  for (const Shape& shape : mixture_shapes()) {
    SCOPED_TRACE(shape.experts);
    const MixtureTrial trial(gpu, shape);
    const std::vector<float> all = trial.run(140);
    EXPECT_LT(relative_error(all, MixtureTrial(*cpu, shape).run(140)), kRounding);
    expect_same_in_any_batch(gpu, trial, all, shape.width);
  }
}

TEST(GpuExperts, AreRoundedAsTheCpuRoundsThem) {
  const Shape shape = mixture_shapes().front();
  GpuBackend gpu({.quantization = Quantization::kInt4});
  const auto cpu = make_cpu_backend({.threads = 1, .dtype = DType::kFloat32, .quantization = Quantization::kInt4});
  const MixtureTrial trial(gpu, shape);
  const std::vector<float> all = trial.run(30);
  EXPECT_LT(relative_error(all, MixtureTrial(*cpu, shape).run(30)), kRounding);
  expect_same_in_any_batch(gpu, trial, all, shape.width);
}

// As expert parallelism calls them: one choice for each visiting row, two groupings at once, and perhaps no visitor.
TEST(GpuExperts, GiveEachRowTheBitsOfAPlainProduct) {
  constexpr int kExperts = 140;
  GpuBackend gpu({});
  std::vector<std::unique_ptr<Linear>> bank(kExperts);
  for (int expert = 0; expert < kExperts; ++expert) {
    bank[expert] = gpu.load_linear({.weights = {one_of_each_kind(expert, 10, 32, expert)}});
  }
  ExpertOps& ops = gpu.experts();
  for (const int rows : {0, 1, 30}) {
    std::vector<int32_t> numbers(rows);
    for (int row = 0; row < rows; ++row) numbers[row] = row % 2 == 0 ? 131 : static_cast<int>(mix64(row) % kExperts);
    const Tensor experts = gpu.buffer(0, rows, 1, DType::kInt32);
    const Tensor input = gpu.buffer(1, rows, 32, DType::kFloat32);
    const Tensor grouped = gpu.buffer(2, rows, 10, DType::kFloat32);
    const Tensor output = gpu.buffer(3, rows, 10, DType::kFloat32);
    const Tensor expected = gpu.buffer(4, rows, 10, DType::kFloat32);
    gpu.upload(numbers.data(), experts);
    gpu.upload(random_values(size_t{32} * rows, 1).data(), input);
    const auto grouping = ops.group(experts, kExperts);
    const auto other = ops.group(experts.slice_rows(rows / 2, rows / 2), kExperts);
    ops.multiply_tokens(*grouping, bank, input, grouped);
    ops.combine(*grouping, grouped, std::nullopt, output, /*accumulate=*/false);
    for (int row = 0; row < rows; ++row) {
      gpu.linear(*bank[numbers[row]], input.slice_rows(row, 1), expected.slice_rows(row, 1), {});
    }
    EXPECT_EQ(values_of(gpu, output), values_of(gpu, expected)) << rows;
  }
}

TEST(GpuExperts, OnTheHostTakeNoMemoryAndNameTheirPlace) {
  const auto cpu = reference_backend();
  for (const Shape& shape : {mixture_shapes()[0], mixture_shapes()[3]}) {
    GpuBackend gpu({});
    const std::string alone = gpu.arithmetic();
    place_experts(gpu, {.on_host = 1, .mixtures = 1}, {.threads = 2});
    const MixtureTrial trial(gpu, shape);
    const std::vector<float> all = trial.run(30);
    EXPECT_LT(relative_error(all, MixtureTrial(*cpu, shape).run(30)), kRounding);
    expect_same_in_any_batch(gpu, trial, all, shape.width);
    EXPECT_EQ(gpu.weight_bytes(), 0);
    EXPECT_EQ(gpu.arithmetic(), alone + "-experts-1of1-" + cpu->arithmetic());
  }
}

TEST(ExpertPlacement, SpreadsItsMixturesEvenly) {
  std::vector<int> on_host;
  for (int mixture = 0; mixture < 10; ++mixture) {
    if (ExpertPlacement{.on_host = 3, .mixtures = 10}.is_on_host(mixture)) on_host.push_back(mixture);
  }
  EXPECT_THAT(on_host, testing::ElementsAre(3, 6, 9));
}

}  // namespace
}  // namespace estafet::cuda
