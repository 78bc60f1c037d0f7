#include <array>
#include <limits>

#include "backend/fixture.h"
#include "base/error.h"

namespace estafet {
namespace {

class LinearTest : public KernelTest {
 protected:
  static Matrix weights(int outputs, int inputs, uint64_t seed) {
    return Matrix::random(outputs, inputs, seed, 1 / std::sqrt(static_cast<float>(inputs))).rounded_to(dtype());
  }

  std::unique_ptr<Backend> backend_ = make_backend();
};

TEST_P(LinearTest, MatchesTheReferenceAtAwkwardSizes) {
  const std::array<std::array<int, 3>, 8> shapes{
      {{1, 1, 1}, {0, 8, 8}, {3, 7, 5}, {13, 40, 97}, {16, 576, 48}, {5, 1031, 33}, {301, 24, 35}, {50, 2900, 3}}};
  for (const auto& [rows, inputs, outputs] : shapes) {
    const Matrix w = weights(outputs, inputs, 1);
    const Matrix x = Matrix::random(rows, inputs, 2);
    const auto linear = backend_->load_linear({.weights = {w.source()}});
    EXPECT_TRUE(close_to(apply_linear(*backend_, *linear, x, outputs), reference_linear(x, w), tolerance()))
        << rows << " x " << inputs << " x " << outputs;
  }
}

TEST_P(LinearTest, LaysSourcesOfMixedTypesSideBySideWithTheirBiases) {
  const std::array parts{weights(24, 40, 1), weights(7, 40, 2).rounded_to(DType::kBFloat16), weights(37, 40, 3)};
  const std::array biases{weights(1, 24, 4), weights(1, 7, 5), weights(1, 37, 6)};
  const auto linear =
      backend_->load_linear({.weights = {parts[0].source(), parts[1].source(DType::kBFloat16), parts[2].source()},
                             .biases = {biases[0].source(), biases[1].source(), biases[2].source()}});
  Matrix stacked{68, 40, {}};
  Matrix bias{1, 68, {}};
  for (const Matrix& part : parts) stacked.values.insert(stacked.values.end(), part.values.begin(), part.values.end());
  for (const Matrix& part : biases) bias.values.insert(bias.values.end(), part.values.begin(), part.values.end());
  const Matrix x = Matrix::random(5, 40, 7);
  EXPECT_TRUE(close_to(apply_linear(*backend_, *linear, x, 68), reference_linear(x, stacked, &bias), tolerance()));
}

TEST_P(LinearTest, NormalisesGatesAndAccumulates) {
  const Matrix gate = weights(41, 72, 1);
  const Matrix up = weights(41, 72, 2);
  const Matrix up_bias = weights(1, 41, 3);
  Matrix gate_bias = Matrix::random(1, 41, 4, 8).rounded_to(dtype());
  gate_bias.values[0] = -1024;
  const Matrix gains = Matrix::random(1, 72, 5).rounded_to(dtype());
  Matrix x = Matrix::random(9, 72, 6, 30);
  std::fill_n(x.row(8), 72, 0.0F);
  const auto norm = backend_->load_norm(gains.source(), {1e-2F});
  const auto linear = backend_->load_linear(
      {.weights = {gate.source(), up.source()}, .biases = {gate_bias.source(), up_bias.source()}, .gated = true});

  Matrix actual = Matrix::random(9, 41, 7);
  Matrix expected = actual;
  const Matrix gates = reference_linear(reference_norm(x, gains, 1e-2), gate, &gate_bias);
  const Matrix ups = reference_linear(reference_norm(x, gains, 1e-2), up, &up_bias);
  for (size_t i = 0; i < expected.values.size(); ++i) {
    expected.values[i] +=
        static_cast<float>(gates.values[i] / (1 + std::exp(-double{gates.values[i]})) * ups.values[i]);
  }
  backend_->linear(*linear, x.tensor(), actual.tensor(), {.input_norm = norm.get(), .accumulate = true});
  EXPECT_TRUE(close_to(actual, expected, 4 * tolerance()));
}

TEST_P(LinearTest, TouchesNothingOutsideItsViews) {
  const Matrix w = weights(19, 21, 1);
  const auto linear = backend_->load_linear({.weights = {w.source()}});
  Matrix x = Matrix::random(3, 21, 2);
  const Matrix product = apply_linear(*backend_, *linear, x, 19);
  Matrix wide{4, 64};
  std::ranges::fill(wide.values, std::numeric_limits<float>::quiet_NaN());
  for (int row = 0; row < 3; ++row) std::copy_n(x.row(row), 21, wide.row(row) + 1);
  Matrix expected = wide;
  for (int row = 0; row < 3; ++row) std::copy_n(product.row(row), 19, expected.row(row) + 30);
  const Tensor rows = wide.tensor().slice_rows(0, 3);
  backend_->linear(*linear, rows.slice_columns(1, 21), rows.slice_columns(30, 19), {});
  EXPECT_TRUE(same_bits(wide, expected));
}

TEST_P(LinearTest, GivesARowTheSameBitsInAnyBatchOnAnyThreads) {
  const Matrix gate = weights(50, 600, 1);
  const Matrix up = weights(50, 600, 2);
  const Matrix gains = Matrix::random(1, 600, 3);
  Matrix x = Matrix::random(310, 600, 4);
  const auto run = [&](int threads, int first_batch, int growth) {
    return gated_in_batches(gate, up, gains, x, threads, first_batch, growth);
  };
  const Matrix alone = run(1, 1, 0);
  EXPECT_TRUE(same_bits(run(3, x.rows, 0), alone));
  EXPECT_TRUE(same_bits(run(2, 1, 1), alone));
}

TEST_P(LinearTest, EmbedsFromTheMatrixThatAlsoGivesLogits) {
  const Matrix table = Matrix::random(101, 41, 1, 0.2F);
  const Matrix stored = table.rounded_to(dtype());
  const auto linear = backend_->load_linear({.weights = {table.source()}});
  const Batch batch{.tokens = {100, 0, 17, 32}, .entries = {{.count = 4}}, .output_rows = {0, 2}};
  backend_->plan(batch);
  const Tensor embedded = backend_->buffer(0, 4, 41, DType::kFloat32);
  backend_->embed(*linear, {0, 101}, embedded);
  Matrix gathered{2, 41};
  backend_->gather_outputs(embedded, gathered.tensor());

  Matrix expected{2, 41};
  std::copy_n(stored.row(100), 41, expected.row(0));
  std::copy_n(stored.row(17), 41, expected.row(1));
  EXPECT_TRUE(same_bits(gathered, expected));
  EXPECT_TRUE(
      close_to(apply_linear(*backend_, *linear, gathered, 101), reference_linear(expected, stored), tolerance()));
}

TEST_P(LinearTest, ReadsFloat16) {
  const std::array<uint16_t, 4> halves{0x3c01, 0xc500, 0x0001, 0x7bff};
  const Matrix exact{1, 4, {1 + 0x1p-10F, -5, 0x1p-24F, 65504}};
  const auto read = [&](int64_t, int64_t, void* destination) { std::memcpy(destination, halves.data(), 8); };
  const auto linear = backend_->load_linear({.weights = {{DType::kFloat16, 1, 4, read}}});
  const Batch batch{.tokens = {0}, .entries = {{.count = 1}}};
  backend_->plan(batch);
  Matrix embedded{1, 4};
  backend_->embed(*linear, {0, 1}, embedded.tensor());
  EXPECT_TRUE(same_bits(embedded, exact.rounded_to(dtype())));
}

TEST_P(LinearTest, Bfloat16SourcesGiveTheBitsOfTheirFloat32Copies) {
  const Matrix w = weights(33, 75, 1).rounded_to(DType::kBFloat16);
  const Matrix x = Matrix::random(7, 75, 2);
  const auto narrow = backend_->load_linear({.weights = {w.source(DType::kBFloat16)}});
  const auto wide = backend_->load_linear({.weights = {w.source()}});
  EXPECT_TRUE(same_bits(apply_linear(*backend_, *narrow, x, 33), apply_linear(*backend_, *wide, x, 33)));
}

TEST_P(LinearTest, PassesOnASourcesError) {
  const auto read = [](int64_t first, int64_t, void*) {
    if (first >= 400) fail(ErrorKind::kInvalid, "truncated");
  };
  EXPECT_THROW(backend_->load_linear({.weights = {{DType::kFloat32, 512, 8, read}}}), Error);
}

INSTANTIATE_TEST_SUITE_P(Kernels, LinearTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
