#include <array>
#include <numeric>

#include "backend/coded_matrix.h"
#include "backend/fixture.h"

namespace estafet {
namespace {

struct PublishedForm {
  std::string name;
  QuantizedForm form;
  double stored_bits;
};

// Three stretches of uneven length, which start inside groups and blocks.
constexpr int kCodedInputs = 1280;
constexpr double kExactSumTolerance = 2e-5;

std::vector<PublishedForm> published_forms() {
  using enum CodeKind;
  using Factor = FactorType;
  constexpr Factor kHalf = Factor::kFloat16;
  constexpr std::array<int8_t, 16> kLevels{-128, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 127};
  return {{"AWQ", {kZeroPoint, 4, 128, kHalf}, 4.1875},
          {"GPTQ of 8 bits", {kZeroPoint, 8, 32, Factor::kBFloat16}, 8.75},
          {"GPTQ of 2 bits", {kZeroPoint, 2, 16, kHalf}, 3.5},
          {"W4A16", {kSigned, 4, 64, Factor::kBFloat16}, 4.25},
          {"W8A8", {kSigned, 8, kCodedInputs, Factor::kFloat32}, 8.025},
          {"NVFP4", {kFloat4, 4, 16, Factor::kFloat8, kCodedInputs}, 4.525},
          {"MXFP4", {kFloat4, 4, 32, Factor::kExponent}, 4.25},
          {"FP8", {kFloat8, 8, 128, Factor::kFloat32}, 8.25},
          {"MXFP8", {kFloat8, 8, 32, Factor::kExponent}, 8.5},
          {"FP8 in short groups", {kFloat8, 8, 16, Factor::kBFloat16}, 9},
          {"Q4_0", {kSigned, 4, 32, kHalf}, 4.5},
          {"Q4_1", {kOffset, 4, 32, kHalf}, 5},
          {"Q5_0", {kSigned, 5, 32, kHalf}, 5.5},
          {"Q5_1", {kOffset, 5, 32, kHalf}, 6},
          {"Q8_0", {kSigned, 8, 32, kHalf}, 8.5},
          {"Q2_K", {kOffset, 2, 16, Factor::kUint4, 256, kHalf}, 2.625},
          {"Q3_K", {kSigned, 3, 16, Factor::kInt8, 256, kHalf}, 3.5625},
          {"Q4_K", {kOffset, 4, 32, Factor::kInt8, 256, kHalf}, 4.625},
          {"Q5_K", {kOffset, 5, 32, Factor::kInt8, 256, kHalf}, 5.625},
          {"Q6_K", {kSigned, 6, 16, Factor::kInt8, 256, kHalf}, 6.5625},
          {"6 bits in long groups", {kSigned, 6, 64, kHalf}, 6.25},
          {"IQ4_NL", {kTable, 4, 32, kHalf, 0, kHalf, kLevels}, 4.5},
          {"IQ4_XS", {kTable, 4, 32, Factor::kInt8, 256, kHalf, kLevels}, 4.3125}};
}

Matrix gated_by_silu(const Matrix& gates, Matrix ups) {
  for (size_t i = 0; i < gates.values.size(); ++i) ups.values[i] *= gates.values[i] / (1 + std::exp(-gates.values[i]));
  return ups;
}

Matrix rows_from(const Matrix& matrix, int first, int count) {
  const auto begin = matrix.values.begin() + int64_t{first} * matrix.columns;
  return {count, matrix.columns, {begin, begin + int64_t{count} * matrix.columns}};
}

class CompactTest : public KernelTest {};

TEST_P(CompactTest, KeepsEveryFormExactAndSmallAndARowAlikeInAnyBatch) {
  const Matrix x = whole_inputs(8, kCodedInputs);
  const Matrix noise = Matrix::random(8, kCodedInputs, 5);
  for (const auto& [name, form, stored_bits] : published_forms()) {
    SCOPED_TRACE(name);
    const CodedMatrix w(form, 35, kCodedInputs);
    const auto backend = make_backend();
    const auto linear = backend->load_linear({{w.source()}});
    EXPECT_DOUBLE_EQ(static_cast<double>(backend->weight_bytes()) * 8, stored_bits * 64 * kCodedInputs);
    EXPECT_TRUE(close_to(stored_values(*backend, *linear, 35, kCodedInputs), w.values, 0));
    const Matrix expected =
        reference_linear(x, form.kind == CodeKind::kFloat8 ? w.values.rounded_to(dtype()) : w.values);
    EXPECT_TRUE(close_to(apply_linear(*backend, *linear, x, 35), expected, kExactSumTolerance));
    const Matrix together = apply_linear(*backend, *linear, noise, 35);
    for (const int rows : {1, 2, 3, 6}) {
      EXPECT_TRUE(
          same_bits(apply_linear(*backend, *linear, rows_from(noise, 2, rows), 35), rows_from(together, 2, rows)));
    }
  }
}

// Only so many rows reach a matrix unit.
TEST(CompactOnAmx, ManyRowsHaveTheBitsOfFew) {
  const Matrix x = Matrix::random(51, kCodedInputs, 5);
  for (const std::string& set : cpu_instruction_sets()) {
    if (!set.starts_with("amx")) continue;
    const auto backend = make_cpu_backend({.threads = 1, .dtype = DType::kBFloat16, .instruction_set = set});
    for (const auto& [name, form, stored_bits] : published_forms()) {
      const CodedMatrix w(form, 35, kCodedInputs);
      const auto linear = backend->load_linear({{w.source()}});
      Matrix few{x.rows, 35, {}};
      for (int row = 0; row < x.rows; row += 3) {
        const Matrix three = apply_linear(*backend, *linear, rows_from(x, row, 3), 35);
        few.values.insert(few.values.end(), three.values.begin(), three.values.end());
      }
      for (const int rows : {32, x.rows}) {
        EXPECT_TRUE(same_bits(apply_linear(*backend, *linear, rows_from(x, 0, rows), 35), rows_from(few, 0, rows)))
            << set << ", " << name << ", " << rows << " rows";
      }
    }
  }
}

TEST_P(CompactTest, TheLargestCodesAndTermsDoNotSaturate) {
  for (auto [name, form, stored_bits] : published_forms()) {
    if (form.kind == CodeKind::kFloat8) continue;
    SCOPED_TRACE(name);
    form.group_size = std::min(form.group_size, 256);
    form.block_size = std::min(form.block_size, 256);
    CodedMatrix w(form, 4, 256);
    const int half = 1 << (form.bits - 1);
    const std::array extremes{0, half - 1, form.kind == CodeKind::kSigned ? -half : half,
                              form.kind == CodeKind::kSigned ? -1 : 2 * half - 1};
    for (int row = 0; row < 4; ++row) std::fill_n(&w.codes[size_t{256} * row], 256, extremes[row]);
    w.decode();
    const auto backend = make_backend();
    const auto linear = backend->load_linear({{w.source()}});
    for (const int rows : {2, 7}) {
      Matrix x{rows, 256};
      std::ranges::fill(x.values, 127.0F / 128);
      std::fill_n(x.row(1), 256, -127.0F / 128);
      EXPECT_TRUE(close_to(apply_linear(*backend, *linear, x, 4), reference_linear(x, w.values), kExactSumTolerance));
    }
  }
}

TEST_P(CompactTest, GathersInputsAndGainsInTheOrderOfTheCodes) {
  const CodedMatrix plain({CodeKind::kZeroPoint, 4, 32, FactorType::kFloat16}, 20, 96);
  CodedMatrix ordered = plain;
  ordered.reorder(7);
  const auto sorted = [&](const Matrix& matrix) {
    Matrix gathered = matrix;
    for (size_t i = 0; i < matrix.values.size(); ++i) gathered.values[i] = matrix.values[i / 96 * 96 + i % 96 * 7 % 96];
    return gathered;
  };
  const Matrix x = Matrix::random(3, 96, 1);
  const Matrix gains = Matrix::random(1, 96, 2);
  const auto backend = make_backend();
  const auto run = [&](const CodedMatrix& w, const Matrix& input, const Matrix& norm_gains) {
    const auto norm = backend->load_norm(norm_gains.source(), {1e-6F});
    return apply_linear(*backend, *backend->load_linear({{w.source()}}), input, 20, {.input_norm = norm.get()});
  };
  EXPECT_TRUE(close_to(run(ordered, x, gains), run(plain, sorted(x), sorted(gains)), kExactSumTolerance));
  EXPECT_TRUE(
      close_to(stored_values(*backend, *backend->load_linear({{ordered.source()}}), 20, 96), ordered.values, 0));
}

TEST_P(CompactTest, FusesAndGatesSourcesOfAnyFormsAndOrders) {
  constexpr FactorType kHalf = FactorType::kFloat16;
  std::array<CodedMatrix, 5> parts{{{{CodeKind::kOffset, 4, 32, kHalf}, 6, 96},
                                    {{CodeKind::kOffset, 4, 32, kHalf}, 21, 96},
                                    {{CodeKind::kSigned, 6, 16, kHalf}, 21, 96},
                                    {{CodeKind::kSigned, 6, 16, kHalf}, 21, 96},
                                    {{CodeKind::kFloat4, 4, 32, FactorType::kExponent}, 21, 96}}};
  // It keeps the largest input of each 16 in place, so rounding still changes none.
  parts[3].reorder(7, /*span=*/16);
  const Matrix plain = Matrix::random(5, 96, 1).rounded_to(dtype());
  const Matrix x = whole_inputs(3, 96);
  const auto backend = make_backend();
  LinearSource fused{.weights = {plain.source()}};
  Matrix stacked{95, 96, plain.values};
  for (const CodedMatrix& part : parts) {
    fused.weights.push_back(part.source());
    stacked.values.insert(stacked.values.end(), part.values.values.begin(), part.values.values.end());
  }
  EXPECT_TRUE(close_to(apply_linear(*backend, *backend->load_linear(fused), x, 95), reference_linear(x, stacked),
                       kExactSumTolerance));

  for (const int up : {1, 2, 3, 4}) {
    const Matrix expected = gated_by_silu(reference_linear(x, parts[2].values), reference_linear(x, parts[up].values));
    const int64_t before = backend->weight_bytes();
    const auto linear = backend->load_linear({.weights = {parts[2].source(), parts[up].source()}, .gated = true});
    EXPECT_TRUE(close_to(apply_linear(*backend, *linear, x, 21), expected, kExactSumTolerance));
    EXPECT_LE(8 * (backend->weight_bytes() - before), 7 * 64 * 96);
  }
}

#if defined(__aarch64__)
TEST(ArmMatrices, GiveIntegerProductsTheBitsOfTheDotProduct) {
  if (cpu_instruction_sets().front() != "neon_bf16") GTEST_SKIP() << "this processor has no matrix instructions";
  const Matrix x = Matrix::random(13, kCodedInputs, 5);
  const auto compare = [&](const TensorSource& weights, CpuOptions options) {
    options.threads = 1;
    options.dtype = DType::kBFloat16;
    const auto matrices = make_cpu_backend(options);
    options.instruction_set = "neon";
    const auto dots = make_cpu_backend(options);
    const Matrix expected = apply_linear(*dots, *dots->load_linear({{weights}}), x, 35);
    const auto linear = matrices->load_linear({{weights}});
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 13}) {
      EXPECT_TRUE(same_bits(apply_linear(*matrices, *linear, rows_from(x, 0, rows), 35), rows_from(expected, 0, rows)));
    }
  };
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kInt4}) {
    SCOPED_TRACE(name_of(quantization));
    compare(Matrix::random(35, kCodedInputs, 1).source(), {.quantization = quantization});
  }
  for (const auto& [name, form, stored_bits] : published_forms()) {
    SCOPED_TRACE(name);
    if (form.kind != CodeKind::kFloat8) compare(CodedMatrix(form, 35, kCodedInputs).source(), {});
  }
}
#endif

INSTANTIATE_TEST_SUITE_P(Kernels, CompactTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
