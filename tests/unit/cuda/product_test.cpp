#include <cmath>

#include "cuda/check/start_up_check.h"
#include "cuda/fixture.h"

namespace estafet::cuda {
namespace {

std::vector<KernelId> product_kernels() {
  std::vector<KernelId> kernels{KernelId::kNormedProduct, kLibraryProduct};
  for (int tile = 0; tile < count_of(kProductTiles); ++tile) kernels.push_back(KernelId::kProduct + tile);
  return kernels;
}

TEST(GpuProduct, IsExactOnSmallIntegers) {
  constexpr int kTokens = 19;
  constexpr int kInputs = 300;
  constexpr int kOutputs = 37;
  const auto integers = [](size_t count, uint64_t seed) {
    std::vector<float> values = random_values(count, seed, 9);
    for (float& value : values) value = std::round(value);
    return values;
  };
  const std::vector<float> weights = integers(kOutputs * kInputs, 1);
  const std::vector<float> input = integers(kTokens * kInputs, 2);
  std::vector<float> expected(kTokens * kOutputs);
  for (int index = 0; index < count_of(expected); ++index) {
    for (int term = 0; term < kInputs; ++term) {
      expected[index] += input[index / kOutputs * kInputs + term] * weights[index % kOutputs * kInputs + term];
    }
  }
  GpuBackend gpu({});
  const auto read_rows = [&](int64_t first, int64_t count, void* destination) {
    std::copy_n(&weights[first * kInputs], count * kInputs, static_cast<float*>(destination));
  };
  const auto linear = gpu.load_linear({.weights = {{DType::kFloat32, kOutputs, kInputs, read_rows}}});
  for (const KernelId kernel : product_kernels()) {
    gpu.products().force(kernel);
    const Tensor output = filled(gpu, 1, kTokens, std::vector<float>(expected.size(), NAN));
    gpu.linear(*linear, filled(gpu, 0, kTokens, input), output, {});
    EXPECT_EQ(values_of(gpu, output), expected) << static_cast<int>(kernel);
  }
}

TEST(GpuProduct, EveryKernelGivesATokenTheSameBits) {
  GpuBackend gpu({});
  const auto cpu = reference_backend(DType::kFloat32);
  for (const ProductTrial& trial :
       std::vector<ProductTrial>{{.inputs = 1, .outputs = 1},
                                 {.inputs = 37, .outputs = 13, .gated = true, .normed = true, .biased = true},
                                 {.inputs = 100, .outputs = 150, .biased = true, .accumulate = true},
                                 {.inputs = 64, .outputs = 72, .gated = true, .accumulate = true},
                                 {.inputs = 1400, .outputs = 24, .normed = true},
                                 {.inputs = 520, .outputs = 80, .gated = true, .normed = true}}) {
    SCOPED_TRACE(fmt::format("{} x {}", trial.outputs, trial.inputs));
    gpu.products().force(std::nullopt);
    const std::vector<float> all = trial.run(gpu, 131);
    EXPECT_LT(relative_error(all, trial.run(*cpu, 131)), kRounding);
    for (const KernelId kernel : product_kernels()) {
      gpu.products().force(kernel);
      for (const int tokens : {1, 2, 35}) {
        EXPECT_TRUE(same_bits(trial.run(gpu, tokens), std::span(all).first(size_t{1} * tokens * trial.outputs)))
            << static_cast<int>(kernel) << " with " << tokens;
      }
    }
  }
}

TEST(GpuProduct, TakesSlicesThatAreNotAligned) {
  const auto run = [](Backend& backend) {
    const auto linear = backend.load_linear({.weights = {random_source(5, 43, 1), random_source(18, 43, 2)},
                                             .biases = {random_source(1, 5, 3), random_source(1, 18, 4)}});
    const Tensor input = backend.buffer(2, 3, 50, backend.capabilities().product_input);
    backend.scale(filled(backend, 0, 3, random_values(150, 5)), 1, input, /*accumulate=*/false);
    const Tensor output = filled(backend, 1, 3, random_values(90, 6));
    backend.linear(*linear, input.slice_columns(3, 43), output.slice_columns(1, 23), {});
    backend.linear(*linear, input.slice_columns(0, 43), output.slice_columns(5, 23), {.accumulate = true});
    return values_of(backend, output);
  };
  GpuBackend gpu({});
  EXPECT_LT(relative_error(run(gpu), run(*reference_backend(DType::kFloat32))), kRounding);
}

TEST(GpuRows, AgreeWithTheCpu) {
  GpuBackend gpu({});
  EXPECT_LT(relative_error(run_row_trial(gpu), run_row_trial(*reference_backend())), 1e-5);
}

TEST(GpuStartUp, KeepsEveryFastPath) {
  const CudaOptions options = check_kernels({}, *reference_backend());
  EXPECT_TRUE(options.graphs);
  EXPECT_EQ(options.library_products, GpuBackend({}).device().has_library_product);
}

}  // namespace
}  // namespace estafet::cuda
