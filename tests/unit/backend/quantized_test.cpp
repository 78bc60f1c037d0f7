#include <array>
#include <numeric>

#include "backend/cpu/kernels/group_format.h"
#include "backend/fixture.h"

namespace estafet {
namespace {

// A matrix that arrives quantised, with random codes and scales of `scale_bits` significant bits.
struct CodedMatrix {
  CodedMatrix(QuantizedForm codes_form, int rows, int columns, int scale_bits)
      : form(codes_form), values{rows, columns} {
    uint64_t counter = mix64(rows * 100 + form.bits);
    const auto factor = [&](int exponent) {
      const auto mantissa = static_cast<float>(mix64(++counter) >> (64 - scale_bits));
      return std::ldexp(counter % 3 == 0 ? -mantissa : mantissa, exponent - scale_bits);
    };
    for (int i = 0; i < rows * columns; ++i) {
      if (i % form.group_size == 0) {
        scales.push_back(factor(-2 - form.bits));
        offsets.push_back(form.kind == CodeKind::kOffset ? factor(-3) : 0);
      }
      int code = static_cast<int>(mix64(++counter) >> (64 - form.bits));
      if (form.kind == CodeKind::kSigned) code -= 1 << (form.bits - 1);
      if (form.kind == CodeKind::kFloat8 && code % 128 == 127) code = 0;
      codes.push_back(static_cast<uint8_t>(code));
      values.values[i] =
          scales.back() * (form.kind == CodeKind::kFloat8 ? float8_to_float(code) : code) + offsets.back();
    }
  }

  TensorSource source() const {
    TensorSource source = values.source();
    source.quantized = QuantizedSource{form};
    source.quantized->read_rows = [this](int64_t first, int64_t count, const QuantizedRows& rows) {
      const int groups = values.columns / form.group_size;
      std::copy_n(&codes[first * values.columns], count * values.columns, rows.codes);
      std::copy_n(&scales[first * groups], count * groups, rows.scales);
      if (form.kind == CodeKind::kOffset) std::copy_n(&offsets[first * groups], count * groups, rows.offsets);
    };
    return source;
  }

  QuantizedForm form;
  Matrix values;
  std::vector<uint8_t> codes;
  std::vector<float> scales;
  std::vector<float> offsets;
};

// Inputs that rounding to 8 bits leaves as they are: small integers, with 127 in every block, times a power of two.
Matrix whole_inputs(int rows, int columns) {
  Matrix x = Matrix::random(rows, columns, 9, 127);
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < columns; ++i) {
      x.row(row)[i] = std::ldexp(i % 16 == 0 ? -127 : std::round(x.row(row)[i]), -7 - (row + i / 64) % 3);
    }
  }
  return x;
}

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

Matrix stored_values(Backend& backend, const Linear& linear, int outputs, int inputs) {
  Batch batch{.tokens = std::vector<TokenId>(outputs), .entries = {{.count = outputs}}};
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  backend.plan(batch);
  Matrix values{outputs, inputs};
  backend.embed(linear, {0, outputs}, values.tensor());
  return values;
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

TEST_P(QuantizedTest, TheLargestCodesAndTermsDoNotSaturate) {
  for (const int bits : {4, 8}) {
    CodedMatrix w({CodeKind::kOffset, bits, 32}, 1, 32, 8);
    std::ranges::fill(w.codes, (1 << bits) - 1);
    w.scales = {1};
    w.offsets = {0};
    Matrix x{2, 32};
    std::fill_n(x.row(0), 32, 127.0F);
    std::fill_n(x.row(1), 32, -127.0F);
    const auto backend = make_backend();
    const auto sum = static_cast<float>(32 * 127 * w.codes[0]);
    EXPECT_TRUE(same_bits(apply_linear(*backend, *backend->load_linear({{w.source()}}), x, 1), {2, 1, {sum, -sum}}));
  }
}

TEST_P(QuantizedTest, KeepsCodesExactAndSmall) {
  struct Case {
    QuantizedForm form;
    int scale_bits;
    double stored_bits;
  };
  using enum CodeKind;
  for (const auto& [form, scale_bits, stored_bits] : std::vector<Case>{{{kSigned, 4, 32}, 11, 4.5},
                                                                       {{kSigned, 4, 16}, 11, 5},
                                                                       {{kSigned, 8, 32}, 11, 8.5},
                                                                       {{kSigned, 6, 16}, 17, 10},
                                                                       {{kOffset, 4, 32}, 17, 6},
                                                                       {{kOffset, 5, 32}, 11, 9},
                                                                       {{kFloat8, 8, 32}, 1, 8.5},
                                                                       {{kFloat8, 8, 16}, 20, 10}}) {
    SCOPED_TRACE(std::to_string(form.bits) + " bits in " + std::to_string(stored_bits));
    const CodedMatrix w(form, 35, 544, scale_bits);
    const auto backend = make_backend();
    const auto linear = backend->load_linear({{w.source()}});
    EXPECT_EQ(backend->weight_bytes() * 8, stored_bits * 64 * 544);
    EXPECT_TRUE(close_to(stored_values(*backend, *linear, 35, 544), w.values, 0));
    const Matrix x = whole_inputs(3, 544);
    const Matrix expected = reference_linear(x, form.kind == kFloat8 ? w.values.rounded_to(dtype()) : w.values);
    EXPECT_TRUE(close_to(apply_linear(*backend, *linear, x, 35), expected, kSumTolerance));
  }
}

TEST_P(QuantizedTest, KeepsALateScaleThatNeedsMoreBits) {
  CodedMatrix w({CodeKind::kSigned, 8, 32}, 70, 32, 8);
  w.scales[69] = 1 + 0x1p-15F;
  for (int i = 0; i < 32; ++i) w.values.row(69)[i] = w.scales[69] * static_cast<int8_t>(w.codes[69 * 32 + i]);
  const auto backend = make_backend();
  EXPECT_TRUE(close_to(stored_values(*backend, *backend->load_linear({{w.source()}}), 70, 32), w.values, 0));
}

TEST_P(QuantizedTest, FusesAndGatesSourcesOfAnyKinds) {
  const std::array<CodedMatrix, 4> parts{{{{CodeKind::kOffset, 4, 32}, 21, 96, 17},
                                          {{CodeKind::kOffset, 4, 32}, 6, 96, 11},
                                          {{CodeKind::kSigned, 6, 16}, 21, 96, 17},
                                          {{CodeKind::kSigned, 4, 32}, 21, 96, 11}}};
  const Matrix plain = Matrix::random(5, 96, 1).rounded_to(dtype());
  const Matrix x = whole_inputs(3, 96);
  const auto backend = make_backend();
  LinearSource fused{.weights = {plain.source()}};
  Matrix stacked{74, 96, plain.values};
  for (const CodedMatrix& part : parts) {
    fused.weights.push_back(part.source());
    stacked.values.insert(stacked.values.end(), part.values.values.begin(), part.values.values.end());
  }
  EXPECT_TRUE(close_to(apply_linear(*backend, *backend->load_linear(fused), x, 74), reference_linear(x, stacked),
                       kSumTolerance));

  for (const int up : {0, 3}) {
    const Matrix gates = reference_linear(x, parts[2].values);
    Matrix expected = reference_linear(x, parts[up].values);
    for (size_t i = 0; i < gates.values.size(); ++i) {
      expected.values[i] *= gates.values[i] / (1 + std::exp(-gates.values[i]));
    }
    const auto linear = backend->load_linear({.weights = {parts[2].source(), parts[up].source()}, .gated = true});
    EXPECT_TRUE(close_to(apply_linear(*backend, *linear, x, 21), expected, kSumTolerance));
  }
}

TEST_P(QuantizedTest, RoundsOnlyWhatIsWiderThanWasAskedFor) {
  const CodedMatrix narrow({CodeKind::kOffset, 4, 32}, 32, 64, 11);
  const CodedMatrix wide({CodeKind::kSigned, 8, 32}, 32, 64, 11);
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

INSTANTIATE_TEST_SUITE_P(Kernels, QuantizedTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
