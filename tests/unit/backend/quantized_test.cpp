#include <array>
#include <limits>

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

// One input in each of the three whole groups is large, by a clue of its own.
class RoundingWithClues : public QuantizedTest {
 protected:
  static constexpr int kOutputs = 300;
  static constexpr int kInputs = 100;
  static constexpr std::array kLarge{5, 40, 95};

  RoundingWithClues() {
    for (int row = 0; row < reader_.rows; ++row) reader_.row(row)[kLarge[0]] *= 0.2F;
    for (int column = 0; column < gate_.columns; ++column) {
      gate_.row(kLarge[1])[column] *= 40;
      gate_.row(kLarge[2])[column] *= 6;
      up_.row(kLarge[2])[column] *= 6;
    }
  }

  InputClues clues() const { return {.reader = reader_.source(), .writers = {gate_.source(), up_.source()}}; }

  Matrix stored(Backend& backend, const InputClues& given) const {
    return stored_values(backend, *backend.load_linear({.weights = {weights_.source()}, .clues = given}), kOutputs,
                         kInputs);
  }

  Matrix stored(const InputClues& given) {
    return stored(*make_backend(3, {.quantization = Quantization::kInt4}), given);
  }

  double squared_error(const Matrix& rounded, int input) const {
    double sum = 0;
    for (int row = 0; row < kOutputs; ++row) sum += std::pow(rounded.row(row)[input] - weights_.row(row)[input], 2);
    return sum;
  }

  Matrix weights_ = Matrix::random(kOutputs, kInputs, 1);
  Matrix reader_ = Matrix::random(600, kInputs, 2);
  Matrix gate_ = Matrix::random(kInputs, 70, 3);
  Matrix up_ = Matrix::random(kInputs, 70, 4);
};

TEST_P(RoundingWithClues, KeepsErrorsFromLargeInputsAtLittleCostToTheRest) {
  const Matrix blind = stored({});
  const Matrix guided = stored(clues());
  for (const int input : kLarge) EXPECT_LT(squared_error(guided, input), squared_error(blind, input) / 5) << input;
  EXPECT_LT(relative_error(guided, weights_), 1.15 * relative_error(blind, weights_));
}

TEST_P(RoundingWithClues, IsTheSameOnEveryInstructionSetAndForAnyThreads) {
  const auto best = make_cpu_backend({.threads = 1, .quantization = Quantization::kInt4});
  EXPECT_TRUE(same_bits(stored(clues()), stored(*best, clues())));
}

TEST_P(RoundingWithClues, LosesLittleByWrongClues) {
  for (int input = 0; input < 45; ++input) std::fill_n(up_.row(2 * input), up_.columns, 1e4F);
  EXPECT_LT(relative_error(stored(clues()), weights_), 1.6 * relative_error(stored({}), weights_));
}

TEST_P(RoundingWithClues, IgnoresCluesThatAreEmptyOrNotFinite) {
  for (const float value :
       {0.0F, 1e-30F, std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()}) {
    std::ranges::fill(reader_.values, value);
    std::ranges::fill(gate_.values, value);
    EXPECT_TRUE(same_bits(stored(clues()), stored({}))) << value;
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
INSTANTIATE_TEST_SUITE_P(Kernels, RoundingWithClues, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
