#include <array>

#include "backend/fixture.h"

namespace estafet {
namespace {

// Two weights, of which an adapter changes the second. No size is even, and the rank is more than a panel.
class AdapterTest : public KernelTest {
 protected:
  static constexpr int kInputs = 75;
  static constexpr int kPart = 37;
  static constexpr int kRank = 19;
  static constexpr int kRows = 31;

  static Matrix thin(int rows, int columns, uint64_t seed) {
    return Matrix::random(rows, columns, seed, 1 / std::sqrt(static_cast<float>(columns))).rounded_to(dtype());
  }

  // Each row is an entry of its own, and those in `adapted` have the adapter.
  Matrix run(Range rows, Range adapted) {
    Batch batch{.tokens = std::vector<TokenId>(rows.size())};
    for (int row = rows.begin; row < rows.end; ++row) {
      batch.entries.push_back({.count = 1});
      if (row >= adapted.begin && row < adapted.end) batch.entries.back().adapter = adapter_.get();
    }
    backend_->plan(batch);
    return apply_linear(*backend_, *linear_, rows_of(input_, rows), 2 * kPart);
  }

  static Matrix rows_of(const Matrix& all, Range rows) {
    return {rows.size(), all.columns, {all.row(rows.begin), all.row(rows.end)}};
  }

  std::unique_ptr<Backend> backend_ = make_backend();
  Matrix input_ = Matrix::random(kRows, kInputs, 1);
  Matrix weights_ = thin(kPart, kInputs, 2);
  Matrix down_ = thin(kRank, kInputs, 3);
  Matrix up_ = thin(kPart, kRank, 4);
  std::unique_ptr<Linear> linear_ = backend_->load_linear({.weights = {weights_.source(), weights_.source()}});
  std::unique_ptr<LoadedAdapter> adapter_ =
      backend_->load_adapter(std::array{LinearUpdates{linear_.get(), {{kPart, down_.source(), up_.source()}}}});
};

TEST_P(AdapterTest, AddsItsProductToItsOwnSums) {
  const Matrix base = reference_linear(input_, weights_);
  const Matrix update = reference_linear(reference_linear(input_, down_), up_);
  Matrix expected{kRows, 2 * kPart};
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kPart; ++column) {
      expected.row(row)[column] = base.row(row)[column];
      expected.row(row)[kPart + column] = base.row(row)[column] + update.row(row)[column];
    }
  }
  EXPECT_TRUE(close_to(run({0, kRows}, {0, kRows}), expected, tolerance()));
}

TEST_P(AdapterTest, ARowHasTheBitsThatItHasAlone) {
  const Range adapted{3, 26};
  const Matrix together = run({0, kRows}, adapted);
  for (int row = 0; row < kRows; ++row) {
    EXPECT_TRUE(same_bits(run({row, row + 1}, adapted), rows_of(together, {row, row + 1}))) << row;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, AdapterTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
