#include <array>
#include <numeric>

#include "backend/fixture.h"

namespace estafet {
namespace {

class ElementwiseTest : public KernelTest {
 protected:
  std::unique_ptr<Backend> backend_ = make_backend();
};

TEST_P(ElementwiseTest, NormalisesEachGroupInPlaceOrIntoASum) {
  const Matrix weight = Matrix::random(1, 19, 1).rounded_to(dtype());
  Matrix gains = weight;
  for (float& gain : gains.values) gain = (gain + 1) * 0.5F;
  const auto norm = backend_->load_norm(weight.source(), {.epsilon = 0.1F, .offset = 1, .scale = 0.5F});
  Matrix x = Matrix::random(3, 57, 2, 4);
  Matrix expected = reference_norm(x, gains, 0.1);
  Matrix sum = x;
  Matrix expected_sum = x;
  for (size_t i = 0; i < x.values.size(); ++i) expected_sum.values[i] += expected.values[i];
  backend_->normalize(*norm, x.tensor(), sum.tensor(), /*accumulate=*/true);
  backend_->normalize(*norm, x.tensor(), x.tensor(), /*accumulate=*/false);
  EXPECT_TRUE(close_to(sum, expected_sum, 1e-6));
  EXPECT_TRUE(close_to(x, expected, 1e-6));
}

TEST_P(ElementwiseTest, ALayerNormCentresAndShiftsAloneOrBeforeAProduct) {
  const Matrix gains = Matrix::random(1, 19, 1).rounded_to(dtype());
  const Matrix biases = Matrix::random(1, 19, 2).rounded_to(dtype());
  const TensorSource bias_source = biases.source();
  const Matrix weights = Matrix::random(5, 19, 3);
  const auto linear = backend_->load_linear({.weights = {weights.source()}});
  // Far from zero, where a variance from the mean square would lose its digits.
  Matrix x = Matrix::random(3, 19, 4);
  for (float& value : x.values) value += 100;
  Matrix centred = x;
  for (int row = 0; row < 3; ++row) {
    const double mean = std::accumulate(x.row(row), x.row(row + 1), 0.0) / 19;
    for (int i = 0; i < 19; ++i) centred.row(row)[i] = static_cast<float>(x.row(row)[i] - mean);
  }
  for (const bool biased : {false, true}) {
    const auto norm = backend_->load_layer_norm(gains.source(), biased ? &bias_source : nullptr, {.epsilon = 0.1F});
    Matrix expected = reference_norm(centred, gains, 0.1);
    for (size_t i = 0; biased && i < expected.values.size(); ++i) expected.values[i] += biases.values[i % 19];
    Matrix normed = x;
    backend_->normalize(*norm, normed.tensor(), normed.tensor(), /*accumulate=*/false);
    EXPECT_TRUE(close_to(normed, expected, 1e-4));
    EXPECT_TRUE(same_bits(apply_linear(*backend_, *linear, x, 5, {.input_norm = norm.get()}),
                          apply_linear(*backend_, *linear, normed, 5)));
  }
}

TEST_P(ElementwiseTest, CapsValuesOfAnySize) {
  Matrix values = Matrix::random(2, 8200, 1, 100);
  std::ranges::copy(std::array{0.0F, 1e-6F, 1e30F, -HUGE_VALF}, values.values.begin());
  Matrix expected = values;
  for (float& value : expected.values) value = static_cast<float>(30 * std::tanh(value / 30.0));
  backend_->softcap(30, values.tensor());
  EXPECT_TRUE(close_to(values, expected, 1e-6));
}

TEST_P(ElementwiseTest, AddsEachPositionsRowOrTheLast) {
  const Matrix rows{3, 2, {1, 2, 3, 4, 5, 6}};
  const auto table = backend_->load_values(rows.source());
  const Batch batch{.tokens = {0, 0, 0, 0}, .entries = {{1, 3}, {0, 1}}};
  backend_->plan(batch);
  Matrix hidden{4, 2, std::vector(8, 10.0F)};
  backend_->add_positions(*table, hidden.tensor());
  EXPECT_TRUE(same_bits(hidden, {4, 2, {13, 14, 15, 16, 15, 16, 11, 12}}));
}

TEST_P(ElementwiseTest, ScalesOnlyItsView) {
  Matrix x = Matrix::random(2, 37, 1);
  Matrix expected = x;
  for (int row = 0; row < 2; ++row) {
    for (int i = 1; i < 36; ++i) expected.row(row)[i] *= -1.5F;
  }
  const Tensor view = x.tensor().slice_columns(1, 35);
  backend_->scale(view, -0.5F, view, /*accumulate=*/false);
  backend_->scale(view, 2, view, /*accumulate=*/true);
  EXPECT_TRUE(same_bits(x, expected));
}

TEST_P(ElementwiseTest, GatesEachValueOrEachGroupOfThem) {
  for (const int group : {1, 7}) {
    Matrix gates = Matrix::random(3, 21 / group, 1, 10);
    gates.values[0] = -1000;
    gates.values[1] = 1000;
    Matrix values = Matrix::random(3, 21, 2);
    Matrix expected = values;
    for (size_t i = 0; i < values.values.size(); ++i) expected.values[i] /= 1 + std::exp(-gates.values[i / group]);
    backend_->multiply_by_sigmoid(gates.tensor(), values.tensor());
    EXPECT_TRUE(close_to(values, expected, 1e-6)) << group;
  }
}

TEST_P(ElementwiseTest, JoinsGateAndUpAsGeluOrWithALimit) {
  // One input of 1, so that the weights are the gate and the up part.
  const Matrix gate = Matrix::random(37, 1, 1, 9).rounded_to(dtype());
  const Matrix up = Matrix::random(37, 1, 2, 9).rounded_to(dtype());
  const auto joined = [&](const Gating& gating) {
    const auto linear =
        backend_->load_linear({.weights = {gate.source(), up.source()}, .gated = true, .gating = gating});
    return apply_linear(*backend_, *linear, {1, 1, {1}}, 37);
  };
  Matrix gelu{1, 37};
  Matrix limited{1, 37};
  for (int i = 0; i < 37; ++i) {
    const float g = gate.values[i];
    gelu.values[i] = g / 2 * (1 + std::tanh(0.7978845608F * (g + 0.044715F * g * g * g))) * up.values[i];
    const float capped = std::min(g, 7.0F);
    limited.values[i] = capped / (1 + std::exp(-1.702F * capped)) * (std::clamp(up.values[i], -7.0F, 7.0F) + 1);
  }
  EXPECT_TRUE(close_to(joined(kGeluGating), gelu, 1e-5));
  EXPECT_TRUE(close_to(joined({.slope = 1.702F, .limit = 7, .up_offset = 1}), limited, 1e-5));
}

INSTANTIATE_TEST_SUITE_P(Kernels, ElementwiseTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
