#include <gmock/gmock.h>

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "backend/coded_matrix.h"
#include "backend/fixture.h"
#include "base/error.h"
#include "base/shared_store.h"

namespace estafet {
namespace {

class SharedPanelsTest : public testing::Test {
 protected:
  // Loads `source` as another process would, and compares its product with that of a backend that shares nothing.
  bool packs(const LinearSource& source, CpuOptions options = {}) {
    options.threads = 2;
    const auto alone = make_cpu_backend(options);
    options.shared_weights = std::make_shared<SharedStore>(store_->descriptor(), 0);
    const auto sharing = make_cpu_backend(options);
    int outputs = 0;
    for (const TensorSource& part : source.weights) outputs += static_cast<int>(part.rows);
    if (source.gated) outputs /= 2;
    const Matrix x = Matrix::random(3, static_cast<int>(source.weights[0].columns), 7);
    EXPECT_TRUE(same_bits(apply_linear(*sharing, *held_.emplace_back(sharing->load_linear(source)), x, outputs),
                          apply_linear(*alone, *alone->load_linear(source), x, outputs)));
    EXPECT_EQ(options.shared_weights->totals().obtained, alone->weight_bytes());
    return options.shared_weights->totals().written > 0;
  }

  std::shared_ptr<SharedStore> store_ = SharedStore::create();
  std::vector<std::unique_ptr<Linear>> held_;
};

TEST_F(SharedPanelsTest, OnlyTheSameValuesInTheSameFormatAreShared) {
  const Matrix first = Matrix::random(48, 128, 1);
  const Matrix second = Matrix::random(48, 128, 2);
  Matrix changed = second;
  changed.values.back() += 1;
  const Matrix reshaped{96, 64, first.values};
  const std::vector<LinearSource> sources{{.weights = {first.source()}},
                                          {.weights = {reshaped.source()}},
                                          {.weights = {first.source(DType::kBFloat16)}},
                                          {.weights = {first.source(), second.source()}},
                                          {.weights = {second.source(), first.source()}},
                                          {.weights = {first.source(), changed.source()}},
                                          {.weights = {first.source(), second.source()}, .gated = true}};
  const std::vector<CpuOptions> formats{
      {}, {.dtype = DType::kFloat32}, {.quantization = Quantization::kInt8}, {.quantization = Quantization::kInt4}};
  for (const bool is_new : {true, false}) {
    for (const CpuOptions& options : formats) {
      for (const LinearSource& source : sources) EXPECT_EQ(packs(source, options), is_new);
    }
  }
}

TEST_F(SharedPanelsTest, RowsThatAreRoundedByOtherCluesAreNotShared) {
  const Matrix weights = Matrix::random(48, 128, 1);
  const Matrix first = Matrix::random(4, 128, 2);
  const Matrix second = Matrix::random(4, 128, 3);
  for (const bool is_new : {true, false}) {
    for (const InputClues& clues :
         std::vector<InputClues>{{}, {.reader = first.source()}, {.reader = second.source()}}) {
      EXPECT_EQ(packs({.weights = {weights.source()}, .clues = clues}, {.quantization = Quantization::kInt4}), is_new);
    }
  }
}

TEST_F(SharedPanelsTest, CodesAreKnownByEveryFactorAndByTheirForm) {
  const CodedMatrix original({CodeKind::kOffset, 4, 32, FactorType::kInt8, 256, FactorType::kFloat16}, 20, 256);
  std::vector<CodedMatrix> variants(7, original);
  variants[1].codes.back() ^= 1U;
  for (float* factor : {&variants[2].scales.back(), &variants[3].offsets.back(), &variants[4].scale_units.back(),
                        &variants[5].offset_units.back()}) {
    *factor = *factor == 0 ? 1 : 0;
  }
  variants[6].form.unit_type = FactorType::kFloat32;
  for (const bool is_new : {true, false}) {
    for (const CodedMatrix& variant : variants) EXPECT_EQ(packs({{variant.source()}}), is_new);
  }
}

TEST_F(SharedPanelsTest, RowsThatChangeWhileTheyAreReadAreNotStored) {
  const Matrix before = Matrix::random(8, 64, 1);
  const Matrix after = Matrix::random(8, 64, 2);
  std::atomic<int> reads = 0;
  TensorSource changing = before.source();
  changing.read_rows = [&](int64_t first, int64_t count, void* destination) {
    (reads++ == 0 ? before : after).source().read_rows(first, count, destination);
  };
  const auto backend = make_cpu_backend({.threads = 1, .shared_weights = store_});
  EXPECT_THAT([&] { backend->load_linear({{changing}}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("changed while it was being read")));
  EXPECT_TRUE(packs({{before.source()}}));
}

}  // namespace
}  // namespace estafet
