#include <array>

#include "backend/coded_matrix.h"
#include "backend/cpu/kernels/group_format.h"
#include "backend/fixture.h"

namespace estafet {
namespace {

// The rows that mixing turns into those of `mixed`, by the definition of Sylvester's Hadamard matrix.
Matrix unmixed(const Matrix& mixed, Quantization quantization) {
  const size_t terms = cpu::format_of(quantization).terms;
  Matrix plain{mixed.rows, mixed.columns};
  for (size_t i = 0; i < plain.values.size(); ++i) {
    const size_t term = i % terms;
    for (size_t other = 0; other < terms; ++other) {
      const float sign = std::popcount(term & other) % 2 == 0 ? 1 : -1;
      plain.values[i] += sign * cpu::kMixSigns[term] * mixed.values[i - term + other] / static_cast<float>(terms);
    }
  }
  return plain;
}

double relative_error(const Matrix& actual, const Matrix& expected) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    errors += std::pow(actual.values[i] - expected.values[i], 2);
    squares += std::pow(expected.values[i], 2);
  }
  return std::sqrt(errors / squares);
}

constexpr std::array kQuantizations{Quantization::kInt8, Quantization::kInt4};
constexpr double kSumTolerance = 2e-5;

class QuantizedTest : public KernelTest {};

TEST_P(QuantizedTest, RoundsWeightsOfAnyShapeAndMultipliesByWhatItStored) {
  const std::array<std::array<int, 3>, 5> shapes{{{1, 1, 1}, {0, 8, 8}, {3, 7, 5}, {13, 128, 97}, {9, 1031, 33}}};
  for (const Quantization quantization : kQuantizations) {
    const auto backend = make_backend(2, {.quantization = quantization});
    for (const auto& [rows, inputs, outputs] : shapes) {
      SCOPED_TRACE(std::string(name_of(quantization)) + " " + std::to_string(inputs));
      Matrix w = Matrix::random(outputs, inputs, 1, 0.1F);
      std::fill(w.row(1), w.row(std::min(2, outputs)), 0.0F);
      const auto linear = backend->load_linear({.weights = {w.source(dtype())}});
      const Matrix stored = stored_values(*backend, *linear, outputs, inputs);
      // Mixed values are nearly normal. The best 16 even levels for all groups of those leave an error of 0.107.
      EXPECT_LT(relative_error(stored, w), quantization == Quantization::kInt8 ? 0.007 : 0.107);
      const bool whole = inputs % cpu::kMaxGroupTerms == 0;
      const Matrix x = whole ? unmixed(whole_inputs(rows, inputs), quantization) : Matrix::random(rows, inputs, 2);
      const double tolerance = whole || dtype() == DType::kFloat32 ? kSumTolerance : 0.03;
      EXPECT_TRUE(close_to(apply_linear(*backend, *linear, x, outputs), reference_linear(x, stored), tolerance));
    }
  }
}

TEST_P(QuantizedTest, StoresTheSameValuesOnEveryInstructionSet) {
  const Matrix w = Matrix::random(40, 200, 1);
  for (const Quantization quantization : kQuantizations) {
    const auto backend = make_backend(2, {.quantization = quantization});
    const auto best = make_cpu_backend({.threads = 1, .quantization = quantization});
    EXPECT_TRUE(same_bits(stored_values(*backend, *backend->load_linear({{w.source()}}), 40, 200),
                          stored_values(*best, *best->load_linear({{w.source()}}), 40, 200)));
  }
}

TEST_P(QuantizedTest, GivesARowTheSameBitsInAnyBatchAndStaysNearTheReference) {
  const Matrix gate = Matrix::random(20, 1100, 1, 0.05F);
  const Matrix up = Matrix::random(20, 1100, 2, 0.05F);
  const Matrix gains = Matrix::random(1, 1100, 3).rounded_to(dtype());
  Matrix x = Matrix::random(300, 1100, 4, 20);
  std::fill(x.row(7), x.row(8), 0.0F);
  const Matrix first_rows = reference_norm({9, 1100, {x.row(0), x.row(9)}}, gains, 1e-6);
  const Matrix gates = reference_linear(first_rows, gate);
  Matrix expected = reference_linear(first_rows, up);
  for (size_t i = 0; i < gates.values.size(); ++i) {
    expected.values[i] *= gates.values[i] / (1 + std::exp(-gates.values[i]));
  }

  for (const Quantization quantization : kQuantizations) {
    const auto run = [&](int threads, int first_batch, int growth) {
      return gated_in_batches(gate, up, gains, x, threads, first_batch, growth, {.quantization = quantization});
    };
    const Matrix alone = run(1, 1, 0);
    EXPECT_TRUE(same_bits(run(3, x.rows, 0), alone));
    EXPECT_TRUE(same_bits(run(2, 1, 1), alone));
    EXPECT_LT(relative_error(alone, expected), quantization == Quantization::kInt8 ? 0.02 : 0.15);
  }
}

TEST_P(QuantizedTest, RoundsOnlyWhatIsWiderThanWasAskedFor) {
  const CodedMatrix narrow({CodeKind::kOffset, 4, 32, FactorType::kFloat16}, 32, 64);
  const CodedMatrix wide({CodeKind::kSigned, 8, 32, FactorType::kFloat16}, 32, 64);
  const Matrix plain = Matrix::random(32, 64, 1);
  const auto stored_bits = [&](const LinearSource& source) {
    const auto backend = make_backend(1, {.quantization = Quantization::kInt4});
    backend->load_linear(source);
    return static_cast<double>(backend->weight_bytes()) * 8 / (32 * 64);
  };
  EXPECT_EQ(stored_bits({.weights = {narrow.source()}}), 5);
  EXPECT_EQ(stored_bits({.weights = {wide.source()}}), 4.5);
  EXPECT_EQ(stored_bits({.weights = {wide.source()}, .sensitive = {0}}), 8.5);
  EXPECT_EQ(stored_bits({.weights = {plain.source(), plain.source()}, .sensitive = {1}}), 4.5 + 8.25);
  EXPECT_EQ(stored_bits({.weights = {plain.source()}, .exact = true}), 8 * size_of(dtype()));
}

// Many threads run the parts in the same loops and divide their tiles. One thread runs them in turn.
TEST_P(QuantizedTest, PartsOfSeveralFormatsGiveTheSameBitsOnAnyThreads) {
  const Matrix first = Matrix::random(170, 2048, 1);
  const Matrix second = Matrix::random(33, 2048, 2);
  const Matrix third = Matrix::random(70, 2048, 3);
  const auto run = [&](int threads, int rows) {
    const auto backend = make_backend(threads, {.quantization = Quantization::kInt4});
    const auto linear =
        backend->load_linear({.weights = {first.source(), second.source(), third.source()}, .sensitive = {1}});
    return apply_linear(*backend, *linear, Matrix::random(rows, 2048, 4), 273);
  };
  for (const int rows : {1, 17}) EXPECT_TRUE(same_bits(run(11, rows), run(1, rows))) << rows << " rows";
}

INSTANTIATE_TEST_SUITE_P(Kernels, QuantizedTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
