#include "cuda/check/weight_trials.h"
#include "cuda/fixture.h"

namespace estafet::cuda {
namespace {

using enum CodeKind;

struct NamedForm {
  const char* name;
  QuantizedForm form;
  double bits;  // that a weight takes on the GPU
};

// Several stages of every tile, and no multiple of the smallest tile's depth.
constexpr int kCodedInputs = 1152;
constexpr int kBlockedInputs = 768;

QuantizedForm k_quant(CodeKind kind, int bits, int group, FactorType factors = FactorType::kInt8) {
  return {kind, bits, group, factors, 256, FactorType::kFloat16};
}

std::vector<NamedForm> published_forms() {
  return {{"FP8 in blocks", {kFloat8, 8, 128}, 8.25},
          {"FP8 by row", {kFloat8, 8, kCodedInputs, FactorType::kBFloat16}, 8.02},
          {"MXFP8", {kFloat8, 8, 32, FactorType::kExponent}, 8.25},
          {"W8A8", {kSigned, 8, kCodedInputs}, 8.03},
          {"AWQ", {kZeroPoint, 4, 128, FactorType::kFloat16}, 4.25},
          {"GPTQ of 8 bits", {kZeroPoint, 8, 96, FactorType::kBFloat16}, 9},
          {"NVFP4", {kFloat4, 4, 16, FactorType::kFloat8, kCodedInputs}, 4.53},
          {"MXFP4", {kFloat4, 4, 32, FactorType::kExponent}, 4.25},
          {"Q4_0", {kSigned, 4, 32, FactorType::kFloat16}, 4.5},
          {"Q5_1", {kOffset, 5, 32, FactorType::kFloat16}, 7},
          {"Q5_0", {kSigned, 5, 32, FactorType::kFloat16}, 6.5},
          {"the widest factors", {kOffset, 4, 16}, 8},
          {"Q2_K", k_quant(kOffset, 2, 16, FactorType::kUint4), 5.25},
          {"Q3_K", k_quant(kSigned, 3, 16), 4.63},
          {"Q4_K", k_quant(kOffset, 4, 32), 4.75},
          {"Q6_K", k_quant(kSigned, 6, 16), 6.63},
          {"a table",
           {kTable,
            4,
            32,
            FactorType::kFloat16,
            0,
            FactorType::kFloat32,
            {-127, -90, -70, -50, -33, -20, -9, -2, 1, 7, 18, 30, 47, 66, 88, 120}},
           4.5}};
}

int inputs_for(const QuantizedForm& form) { return form.block_size == 256 ? kBlockedInputs : kCodedInputs; }

std::vector<KernelId> every_product_kernel() {
  std::vector<KernelId> kernels{KernelId::kNormedProduct, kLibraryProduct};
  for (int tile = 0; tile < count_of(kProductTiles); ++tile) kernels.push_back(KernelId::kProduct + tile);
  return kernels;
}

void expect_same_from_every_kernel(GpuBackend& gpu, const LinearSource& source, std::span<const float> expected,
                                   int tokens) {
  for (const KernelId kernel : every_product_kernel()) {
    gpu.products().force(kernel);
    const std::vector<float> actual =
        run_projection(gpu, source, kernel == KernelId::kNormedProduct ? 2 : tokens, /*normed=*/true);
    EXPECT_TRUE(same_bits(actual, expected.first(actual.size()))) << static_cast<int>(kernel);
  }
  gpu.products().force(std::nullopt);
}

TEST(GpuCodes, EveryFormatGivesTheBitsOfItsValuesInBfloat16) {
  GpuBackend gpu({});
  const auto cpu = reference_backend(DType::kFloat32);
  for (bool gated = false; const auto& [name, form, bits] : published_forms()) {
    SCOPED_TRACE(name);
    const int inputs = inputs_for(form);
    const LinearSource source{
        .weights = {random_codes(form, gated ? 24 : 11, inputs, 1), random_codes(form, gated ? 24 : 29, inputs, 2)},
        .gated = std::exchange(gated, !gated)};
    const std::vector<float> expected = run_projection(gpu, without_codes(source), 9, /*normed=*/true);
    EXPECT_LT(relative_error(expected, run_projection(*cpu, source, 9, /*normed=*/true)), kRounding);
    expect_same_from_every_kernel(gpu, source, expected, 9);
  }
}

TEST(GpuCodes, StaySmallAndEmbedExactly) {
  GpuBackend gpu({});
  const auto cpu = reference_backend(DType::kFloat32);
  for (const auto& [name, form, bits] : published_forms()) {
    const TensorSource table = random_codes(form, 48, inputs_for(form), 3);
    const int64_t before = gpu.weight_bytes();
    const std::vector<float> embedded = run_embedding(gpu, table);
    EXPECT_NEAR(8.0 * (gpu.weight_bytes() - before) / (table.rows * table.columns), bits, 0.01) << name;
    EXPECT_EQ(embedded, run_embedding(*cpu, without_codes({.weights = {table}}).weights.front())) << name;
  }
}

TEST(GpuCodes, FusedMatricesMayDifferInFormAndOrder) {
  const QuantizedForm gptq{kZeroPoint, 4, 32, FactorType::kFloat16};
  const auto reordered = [&](int rows, uint64_t seed) { return random_codes(gptq, rows, 96, seed, true); };
  GpuBackend gpu({});
  const auto cpu = reference_backend(DType::kFloat32);
  for (const LinearSource& source : std::vector<LinearSource>{
           {.weights = {reordered(150, 2), reordered(8, 4), random_source(5, 96, 1), random_codes({kFloat8}, 9, 96, 1)},
            .biases = {random_source(1, 150, 1), random_source(1, 8, 2), random_source(1, 5, 3),
                       random_source(1, 9, 4)}},
           {.weights = {reordered(16, 2), reordered(16, 3)}, .gated = true},
           {.weights = {reordered(13, 2), reordered(13, 4)}, .gated = true}}) {
    const std::vector<float> all = run_projection(gpu, source, 35, /*normed=*/true);
    EXPECT_LT(relative_error(all, run_projection(*cpu, without_codes(source), 35, /*normed=*/true)), kRounding);
    expect_same_from_every_kernel(gpu, source, all, 33);
  }
  const TensorSource table = reordered(20, 1);
  EXPECT_EQ(run_embedding(gpu, table), run_embedding(*cpu, without_codes({.weights = {table}}).weights.front()));
}

// The tolerance is well below what rounding to 4 bits costs, so the codes must be the CPU's.
TEST(GpuCodes, RoundAsTheCpuDoes) {
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kInt4}) {
    GpuBackend gpu({.threads = 2, .quantization = quantization});
    const auto cpu = make_cpu_backend({.threads = 1, .dtype = DType::kFloat32, .quantization = quantization});
    for (const LinearSource& source : std::vector<LinearSource>{
             {.weights = {random_source(40, 2100, 1), random_source(8, 2100, 2)}, .sensitive = {1}},
             // With so few elements, the energies of columns and rows differ widely.
             {.weights = {random_source(20, 70, 1)},
              .clues = {.reader = random_source(3, 70, 2), .writers = {random_source(70, 2, 3)}}},
             {.weights = {random_source(21, 70, 1, 0.3F), random_source(21, 70, 2, 0.3F)}, .gated = true}}) {
      const std::vector<float> all = run_projection(gpu, source, 5, /*normed=*/true);
      EXPECT_LT(relative_error(all, run_projection(*cpu, source, 5, /*normed=*/true)), kRounding);
      expect_same_from_every_kernel(gpu, source, all, 3);
    }
    const TensorSource table = random_source(37, 100, 3);
    EXPECT_LT(relative_error(run_embedding(gpu, table), run_embedding(*cpu, table)), 1e-6);
  }
}

// It is loaded in several lots, and late enough to share a chunk of memory with its neighbours.
TEST(GpuCodes, LargeModelsLoadInLotsAndChunks) {
  GpuBackend gpu({.threads = 3});
  const LinearSource source{
      .weights = {random_codes({kFloat8, 8, 128}, 2300, 128, 1), random_codes({kFloat8, 8, 128}, 2300, 128, 2)},
      .gated = true};
  const LinearSource small{.weights = {random_codes(k_quant(kOffset, 4, 32), 20, 256, 1)}};
  const std::vector<float> expected = run_projection(gpu, without_codes(small), 1);
  EXPECT_TRUE(same_bits(run_projection(gpu, source, 1), run_projection(gpu, without_codes(source), 1)));
  const auto zeros = [](int64_t /*first*/, int64_t count, void* rows) { std::memset(rows, 0, count * 8192); };
  const auto large = gpu.load_linear({.weights = {{DType::kBFloat16, 4096, 4096, zeros}}});
  EXPECT_TRUE(same_bits(run_projection(gpu, small, 1), expected));
  const int64_t before = gpu.weight_bytes();
  EXPECT_TRUE(same_bits(run_projection(gpu, small, 1), expected));
  EXPECT_EQ(gpu.weight_bytes(), before);
}

TEST(GpuProduct, AppliesAnActivationBeforeItAccumulates) {
  const auto run = [](Backend& backend, Activation activation) {
    const auto linear = backend.load_linear({.weights = {random_source(24, 40, 1, 0.5F)},
                                             .biases = {random_source(1, 24, 2)},
                                             .gating = kGeluGating,
                                             .activation = activation});
    const Tensor output = filled(backend, 1, 3, random_values(72, 3));
    backend.linear(*linear, filled(backend, 0, 3, random_values(120, 4)), output, {.accumulate = true});
    return values_of(backend, output);
  };
  GpuBackend gpu({});
  for (const Activation activation : {Activation::kSmooth, Activation::kSquaredRelu}) {
    EXPECT_LT(relative_error(run(gpu, activation), run(*reference_backend(DType::kFloat32), activation)), kRounding);
  }
}

TEST(GpuProduct, GivesEachHeadTheBitsOfItsOwnProduct) {
  constexpr int kHeads = 3;
  for (const auto& [quantization, inputs, width] :
       {std::tuple(Quantization::kNone, 20, 23), {Quantization::kNone, 24, 32}, {Quantization::kInt8, 40, 40}}) {
    GpuBackend gpu({.quantization = quantization});
    std::vector<std::unique_ptr<Linear>> matrices(kHeads);
    for (int head = 0; head < kHeads; ++head) {
      matrices[head] = gpu.load_linear({.weights = {random_source(19, inputs, head)}, .exact = head == 1});
    }
    for (const auto& [tokens, dtype] : {std::pair(2, DType::kFloat32), {37, DType::kFloat32}, {9, DType::kBFloat16}}) {
      const Tensor input = gpu.buffer(3, tokens, kHeads * width, dtype);
      gpu.scale(filled(gpu, 0, tokens, random_values(tokens * kHeads * width, 1)), 1, input, /*accumulate=*/false);
      const Tensor together = filled(gpu, 1, tokens, std::vector<float>(tokens * kHeads * 21));
      const Tensor apart = filled(gpu, 2, tokens, std::vector<float>(tokens * kHeads * 21));
      gpu.products().run_heads(matrices, input, together);
      for (int head = 0; head < kHeads; ++head) {
        gpu.linear(*matrices[head], input.slice_columns(head * width, inputs), apart.slice_columns(head * 21, 19), {});
      }
      EXPECT_EQ(values_of(gpu, together), values_of(gpu, apart)) << inputs << " with " << tokens;
    }
  }
}

}  // namespace
}  // namespace estafet::cuda
