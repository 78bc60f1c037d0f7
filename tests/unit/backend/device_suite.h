#pragma once

#include <gmock/gmock.h>

#include <array>
#include <functional>

#include "backend/attention_rig.h"

// What every device must do, whatever its memory is. A device's tests instantiate it with a maker of bfloat16 backends.
namespace estafet {

class DeviceSuite : public testing::TestWithParam<std::function<std::unique_ptr<Backend>()>> {
 protected:
  static constexpr int kSize = 64;

  Tensor buffer(int rows, int columns, DType dtype = DType::kFloat32) {
    return backend_->buffer(next_slot_++, rows, columns, dtype);
  }

  Tensor uploaded(const Matrix& matrix) {
    const Tensor tensor = buffer(matrix.rows, matrix.columns);
    backend_->upload(matrix.values.data(), tensor);
    return tensor;
  }

  Matrix downloaded(Tensor tensor) {
    Matrix matrix{tensor.rows, tensor.columns};
    backend_->download(tensor, matrix.values.data());
    return matrix;
  }

  void plan(Batch batch) {
    batch_ = std::move(batch);
    next_slot_ = 0;
    backend_->plan(batch_);
  }

  // Weights whose row i has a 1 in column i - shift, and so move each input up by `shift` columns.
  std::unique_ptr<Linear> load_shift(int shift) {
    Matrix weights{kSize, kSize};
    for (int row = 0; row < kSize; ++row) weights.row(row)[(row + kSize - shift) % kSize] = 1;
    return backend_->load_linear({.weights = {weights.source()}});
  }

  std::unique_ptr<Backend> backend_ = GetParam()();
  const Attention shape_{.heads = 2, .kv_heads = 1, .head_size = kSize, .scale = 0.125F};
  CacheMemory& cache_ = backend_->allocate_cache(whole_shares(backend_->cache_parts(shape_)), {.pages = 8});
  Batch batch_;
  int next_slot_ = 0;
};

// Each step samples the token after its input, for two sequences that swap their places.
TEST_P(DeviceSuite, PlaceholdersChainStepsThatAreInFlightTogether) {
  const auto table = load_shift(0);
  const auto head = load_shift(1);
  const SamplingParams greedy{.temperature = 0};
  const std::array<PageTable, 2> tables{{{0}, {1}}};
  std::unique_ptr<StepCompletion> earlier;
  for (int step = 0; step < 6; ++step) {
    plan({.tokens = step == 0 ? std::vector<TokenId>{10, 30} : std::vector{placeholder_for(1), placeholder_for(0)},
          .entries = {{step, 1, {&tables[step % 2], 1}}, {step, 1, {&tables[1 - step % 2], 1}}},
          .output_rows = {0, 1}});
    const Tensor embedded = buffer(2, kSize);
    const Tensor logits = buffer(2, kSize);
    backend_->embed(*table, {0, kSize}, embedded);
    backend_->linear(*head, embedded, logits, {});
    backend_->flush();
    const std::array row{SampleRow{.params = &greedy}};
    for (const int index : {0, 1}) backend_->sample(logits.slice_rows(index, 1), row);
    const std::unique_ptr<StepCompletion> oldest = std::exchange(earlier, backend_->finish_step());
    if (!oldest) continue;
    const std::vector<Sample> samples = oldest->wait();
    ASSERT_EQ(samples.size(), 2);
    EXPECT_EQ(samples[1 - step % 2].token, 10 + step);
    EXPECT_EQ(samples[step % 2].token, 30 + step);
  }
  EXPECT_EQ(earlier->wait().at(0).token, 36);
}

TEST_P(DeviceSuite, PenaltiesSeeSettledAndPendingTokens) {
  const SamplingParams params{.temperature = 0, .presence_penalty = 100};
  Matrix falling{1, kSize};
  for (int token = 0; token < kSize; ++token) falling.values[token] = static_cast<float>(-token);
  const PageTable table{0};
  const auto sample = [&](const std::vector<TokenId>& settled, const std::vector<TokenId>& pending) {
    plan({.tokens = {0}, .entries = {{0, 1, {&table, 1}}}, .output_rows = {0}});
    backend_->sample(uploaded(falling), std::array{SampleRow{&params, 7, settled, pending, /*prompt_length=*/1}});
    return backend_->finish_step()->wait().at(0).token;
  };
  EXPECT_EQ(sample({2, 0}, {}), 1);
  EXPECT_EQ(sample({2, 0}, {placeholder_for(0)}), 2);
  EXPECT_EQ(sample({2, 0, 1}, {2, 3}), 4);
  EXPECT_EQ(sample({2, 0, 1}, {}), 2);
}

// A vision tower runs between steps, perhaps just after the last step's adapter has given up its slot.
TEST_P(DeviceSuite, AnAdapterEndsWithItsStep) {
  const auto identity = load_shift(0);
  const Matrix down{1, kSize, std::vector<float>(kSize, 1)};
  const Matrix up{kSize, 1, std::vector<float>(kSize, 1)};
  auto adapter = backend_->load_adapter(std::array{LinearUpdates{identity.get(), {{0, down.source(), up.source()}}}});
  const auto product_of_ones = [&] {
    const Tensor output = buffer(1, kSize);
    backend_->linear(*identity, uploaded(down), output, {});
    return downloaded(output).values.front();
  };
  const PageTable table{0};
  plan({.tokens = {0}, .entries = {{.count = 1, .tables = {&table, 1}, .adapter = adapter.get()}}});
  EXPECT_EQ(product_of_ones(), 1 + kSize);
  backend_->finish_step()->wait();
  EXPECT_EQ(product_of_ones(), 1);
  adapter.reset();
  EXPECT_EQ(product_of_ones(), 1);
}

// The second step goes on in a copy of the last page, with the first one kept, and stages what it wrote.
TEST_P(DeviceSuite, PageCopiesAndStagingKeepTheOrderOfTheSteps) {
  Sequence sequence(shape_, 30, 1);
  const auto run = [&](Range tokens, const PageTable& table, int kept_pages) {
    plan({.tokens = std::vector<TokenId>(tokens.size()),
          .entries = {{.position = tokens.begin,
                       .count = tokens.size(),
                       .tables = {&table, 1},
                       .sequence = 7,
                       .kept_pages = kept_pages}}});
    const auto own = [&](const Matrix& all) { return uploaded(all).slice_rows(tokens.begin, tokens.size()); };
    const Tensor keys = own(sequence.keys);
    backend_->write_cache(shape_, keys, own(sequence.values));
    const Tensor output = buffer(tokens.size(), sequence.queries.columns);
    backend_->attend(shape_, Rows::kAll, own(sequence.queries), output);
    return output;
  };
  const PageTable before{5, 2};
  run({0, 20}, before, 0);
  const std::unique_ptr<StepCompletion> first = backend_->finish_step();

  cache_.copy_page({.from = 2, .to = 3});
  const PageTable after{5, 3};
  const Tensor output = run({20, 30}, after, 1);
  const int64_t page_bytes = cache_.layout().pools[0].own_page_bytes;
  const std::array page{CopyRun{.source = 3 * page_bytes, .bytes = page_bytes}};
  std::vector<std::byte> staged(page_bytes);
  cache_.stage(page, staged.data());
  const std::unique_ptr<StepCompletion> second = backend_->finish_step();
  first->wait();
  second->wait();

  const Matrix all = reference_attention(shape_, sequence, DType::kBFloat16);
  EXPECT_TRUE(close_to(downloaded(output), {10, all.columns, {all.row(20), all.row(30)}}, 2e-2));
  std::vector<std::byte> copied(page_bytes);
  cache_.copy_to_host(page, copied.data());
  EXPECT_TRUE(staged == copied);
}

}  // namespace estafet
