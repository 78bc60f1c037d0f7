#include <array>
#include <numeric>

#include "backend/fixture.h"
#include "backend/sparse_ops.h"

namespace estafet {
namespace {

// Their products are exact in any arithmetic, and often tie.
Matrix small_integers(int rows, int columns, uint64_t seed) {
  Matrix matrix = Matrix::random(rows, columns, seed, 2);
  for (float& value : matrix.values) value = std::round(value);
  return matrix;
}

struct Sequence {
  Sequence(const Attention& shape, int tokens, uint64_t seed)
      : queries(Matrix::random(tokens, shape.heads * shape.head_size, seed, 3)),
        keys(Matrix::random(tokens, shape.kv_heads * shape.head_size, seed + 100, 2)),
        values(Matrix::random(tokens, shape.kv_heads * shape.head_size, seed + 200)),
        index_queries(small_integers(tokens, shape.kv_heads * shape.index.head_size, seed + 300)),
        index_keys(small_integers(tokens, shape.index.head_size, seed + 400)) {}

  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix index_queries;
  Matrix index_keys;
  Matrix output{queries.rows, queries.columns};
  PageTable pages;
};

struct Chunk {
  Sequence* sequence;
  int position;
  int count;
};

Attention shape_of(int heads, int kv_heads, int head_size, int window = 0, BlockIndex index = {}) {
  return {1, heads, kv_heads, head_size, 1 / std::sqrt(static_cast<float>(head_size)), window, index};
}

std::vector<int> picked_blocks(const BlockIndex& index, const Sequence& sequence, int token, int kv_head) {
  std::vector<float> scores(token / index.block_tokens + 1, -HUGE_VALF);
  const float* query = sequence.index_queries.row(token) + kv_head * index.head_size;
  for (int seen = 0; seen <= token; ++seen) {
    float& score = scores[seen / index.block_tokens];
    score = std::max(score, std::inner_product(query, query + index.head_size, sequence.index_keys.row(seen), 0.0F));
  }
  std::fill_n(scores.rbegin(), std::min(index.local_blocks, count_of(scores)), HUGE_VALF);
  std::vector<int> blocks(scores.size());
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::stable_sort(blocks, [&](int a, int b) { return scores[a] > scores[b]; });
  blocks.resize(std::min(index.kept_blocks, count_of(blocks)));
  return blocks;
}

std::vector<int> seen_tokens(const Attention& shape, const Sequence& sequence, int token, int kv_head) {
  const int size = shape.index.block_tokens;
  std::vector<int> seen;
  if (size == 0) {
    seen.resize(shape.window > 0 ? std::min(shape.window, token + 1) : token + 1);
    std::iota(seen.begin(), seen.end(), token + 1 - count_of(seen));
    return seen;
  }
  for (const int block : picked_blocks(shape.index, sequence, token, kv_head)) {
    for (int each = block * size; each < std::min((block + 1) * size, token + 1); ++each) seen.push_back(each);
  }
  return seen;
}

Matrix reference_attention(const Attention& shape, const Sequence& sequence, DType dtype) {
  const Matrix keys = sequence.keys.rounded_to(dtype);
  const Matrix values = sequence.values.rounded_to(dtype);
  const int size = shape.head_size;
  Matrix output{sequence.queries.rows, sequence.queries.columns};
  for (int token = 0; token < output.rows; ++token) {
    for (int head = 0; head < shape.heads; ++head) {
      const float* query = sequence.queries.row(token) + head * size;
      const int kv_head = head / (shape.heads / shape.kv_heads);
      const int kv_column = kv_head * size;
      std::vector<double> storage(size);
      double* sums = storage.data();
      double total = 0;
      for (const int seen : seen_tokens(shape, sequence, token, kv_head)) {
        const float* key = keys.row(seen) + kv_column;
        const float* value = values.row(seen) + kv_column;
        double score = 0;
        for (int i = 0; i < size; ++i) score += double{query[i]} * key[i];
        const double weight = std::exp(score * shape.scale);
        total += weight;
        for (int i = 0; i < size; ++i) sums[i] += weight * value[i];
      }
      for (int i = 0; i < size; ++i) output.row(token)[head * size + i] = static_cast<float>(sums[i] / total);
    }
  }
  return output;
}

// Each head on its own scale, to 4 significant bits, and to zero below the least normal code.
Matrix rounded_to_float8(Matrix heads, int head_size) {
  for (float* head = heads.values.data(); head != heads.row(heads.rows); head += head_size) {
    float largest = 0;
    for (int i = 0; i < head_size; ++i) largest = std::max(largest, std::abs(head[i]));
    for (int i = 0; i < head_size && largest > 0; ++i) {
      const float step = std::exp2(std::logb(head[i]) - 3);
      const float rounded = head[i] == 0 ? 0 : std::nearbyint(head[i] / step) * step;
      head[i] = std::abs(rounded) < std::exp2(std::logb(largest) - 13) ? 0 : rounded;
    }
  }
  return heads;
}

// The middle one of three layers, in a cache that starts out full of NaN.
class AttentionRig {
 public:
  AttentionRig(std::unique_ptr<Backend> backend, const Attention& shape, int block_size = 16,
               AxisOrder order = AxisOrder::kBLHNC)
      : backend_(std::move(backend)), shape_(shape), block_size_(block_size), free_pages_(720 / block_size) {
    std::vector<Part> parts;
    for (Attention layer = shape; const int index : {0, 1, 2}) {
      layer.layer = index;
      for (const Part& part : backend_->cache_parts(layer)) parts.push_back(part);
    }
    cache_ = &backend_->allocate_cache(whole_shares(parts), {block_size, free_pages_, order});
    const std::vector<std::byte> nans(cache_->layout().bytes, std::byte{0xff});
    cache_->copy_from_host(std::array{CopyRun{.bytes = cache_->layout().bytes}}, nans.data());
  }

  void step(const std::vector<Chunk>& chunks) {
    Batch batch;
    for (const auto& [sequence, position, count] : chunks) {
      while (count_of(sequence->pages) * block_size_ < position + count) sequence->pages.push_back(--free_pages_);
      batch.entries.push_back({position, count, {&sequence->pages, 1}});
      batch.tokens.resize(batch.tokens.size() + count);
    }
    backend_->plan(batch);
    Matrix queries = stack(chunks, &Sequence::queries);
    Matrix output{queries.rows, queries.columns};
    backend_->write_cache(shape_, stack(chunks, &Sequence::keys).tensor(), stack(chunks, &Sequence::values).tensor());
    if (shape_.index.head_size > 0) {
      backend_->sparse().write_index(shape_, stack(chunks, &Sequence::index_keys).tensor());
      backend_->sparse().attend(shape_, Rows::kAll, stack(chunks, &Sequence::index_queries).tensor(), queries.tensor(),
                                output.tensor());
    } else {
      backend_->attend(shape_, Rows::kAll, queries.tensor(), output.tensor());
    }
    int row = 0;
    for (const auto& [sequence, position, count] : chunks) {
      std::copy_n(output.row(row), count * output.columns, sequence->output.row(position));
      row += count;
    }
  }

  Matrix run(Sequence sequence, int chunk) {
    const int tokens = sequence.queries.rows;
    for (int done = 0; done < tokens; done += chunk) step({{&sequence, done, std::min(chunk, tokens - done)}});
    return sequence.output;
  }

  Backend& backend() { return *backend_; }

  std::vector<std::byte> cache_bytes() const {
    std::vector<std::byte> bytes(cache_->layout().bytes);
    cache_->copy_to_host(std::array{CopyRun{.bytes = cache_->layout().bytes}}, bytes.data());
    return bytes;
  }

 private:
  static Matrix stack(const std::vector<Chunk>& chunks, Matrix Sequence::* member) {
    Matrix stacked;
    for (const auto& [sequence, position, count] : chunks) {
      const Matrix& source = sequence->*member;
      stacked.values.insert(stacked.values.end(), source.row(position), source.row(position + count));
      stacked.rows += count;
      stacked.columns = source.columns;
    }
    return stacked;
  }

  std::unique_ptr<Backend> backend_;
  Attention shape_;
  int block_size_;
  int free_pages_;
  CacheMemory* cache_;
};

class AttentionTest : public KernelTest {};

TEST_P(AttentionTest, MatchesTheReference) {
  const std::vector<std::pair<Attention, int>> cases{
      {shape_of(1, 1, 2), 5},       {shape_of(2, 1, 8), 270},      {shape_of(14, 2, 24), 35},
      {shape_of(3, 3, 64), 17},     {shape_of(3, 1, 80), 33},      {shape_of(4, 2, 96), 16},
      {shape_of(2, 1, 128), 49},    {shape_of(2, 2, 256), 19},     {shape_of(200, 1, 10), 3},
      {shape_of(2, 1, 8, 21), 290}, {shape_of(1, 1, 8, 140), 300}, {shape_of(2, 2, 6, 1), 140}};
  for (const auto& [shape, tokens] : cases) {
    const Sequence sequence(shape, tokens, 1);
    const Matrix actual = AttentionRig(make_backend(), shape).run(sequence, tokens);
    EXPECT_TRUE(close_to(actual, reference_attention(shape, sequence, dtype()), 2 * tolerance()))
        << shape.heads << " / " << shape.kv_heads << " heads of " << shape.head_size << ", window " << shape.window;
  }
}

TEST_P(AttentionTest, SurvivesScoresPastTheRangeOfTheExponential) {
  const Attention shape = shape_of(1, 1, 2);
  Sequence sequence(shape, 200, 1);
  std::ranges::fill(sequence.queries.values, 64.0F);
  for (int token = 0; token < 200; ++token) std::fill_n(sequence.keys.row(token), 2, 4.0F * (token - 100.0F));
  const Matrix newest = sequence.values.rounded_to(dtype());
  EXPECT_TRUE(same_bits(AttentionRig(make_backend(), shape).run(sequence, 200), newest));
}

TEST_P(AttentionTest, GivesTheSameBitsForAnyChunksThreadsBlockSizeAndAxisOrder) {
  struct Serving {
    int chunk;
    int threads;
    int block_size;
    AxisOrder order;
  };
  const std::array<Serving, 6> servings{{{1, 1, 16, AxisOrder::kLBHNC},
                                         {7, 3, 32, AxisOrder::kLBNHC},
                                         {16, 2, 48, AxisOrder::kLHBNC},
                                         {129, 5, 80, AxisOrder::kBLHNC},
                                         {50, 1, 144, AxisOrder::kBLNHC},
                                         {274, 2, 320, AxisOrder::kBHLNC}}};
  for (const int window : {0, 37}) {
    const Attention shape = shape_of(6, 2, 24, window);
    const Sequence sequence(shape, 275, 1);
    const Matrix whole = AttentionRig(make_backend(1), shape).run(sequence, 275);
    for (const auto& [chunk, threads, block_size, order] : servings) {
      EXPECT_TRUE(same_bits(AttentionRig(make_backend(threads), shape, block_size, order).run(sequence, chunk), whole))
          << "window " << window << ", chunks of " << chunk;
    }
  }
}

TEST_P(AttentionTest, SparseAttentionMatchesTheReferenceAndKeepsItsBits) {
  const std::vector<std::pair<Attention, int>> cases{{shape_of(4, 2, 8, 0, {18, 5, 3, 1}), 60},
                                                     {shape_of(2, 1, 24, 0, {2, 1, 7, 0}), 140},
                                                     {shape_of(3, 3, 2, 0, {2, 16, 2, 2}), 60},
                                                     {shape_of(40, 1, 2, 0, {2, 3, 2, 1}), 9},
                                                     {shape_of(1, 1, 2, 0, {4, 200, 2, 0}), 620}};
  for (const auto& [shape, tokens] : cases) {
    SCOPED_TRACE(shape.index.block_tokens);
    const Sequence sequence(shape, tokens, 1);
    const Matrix whole = AttentionRig(make_backend(1), shape).run(sequence, tokens);
    EXPECT_TRUE(close_to(whole, reference_attention(shape, sequence, dtype()), 2 * tolerance()));
    for (const int chunk : {1, 37}) {
      EXPECT_TRUE(same_bits(AttentionRig(make_backend(3), shape, 48, AxisOrder::kLBNHC).run(sequence, chunk), whole));
    }
  }
}

TEST_P(AttentionTest, SparseAttentionReadsNoOtherBlock) {
  const Attention shape = shape_of(2, 1, 8, 0, {2, 16, 3, 1});
  Sequence sequence(shape, 300, 1);
  const Matrix clean = AttentionRig(make_backend(), shape).run(sequence, 300);
  const std::vector<int> picked = picked_blocks(shape.index, sequence, 299, 0);
  for (int token = 0; token < 300; ++token) {
    if (std::ranges::count(picked, token / 16) == 0) sequence.values.row(token)[0] = NAN;
  }
  const Matrix spoilt = AttentionRig(make_backend(), shape).run(sequence, 300);
  EXPECT_TRUE(std::equal(clean.row(299), clean.row(300), spoilt.row(299)));
}

TEST_P(AttentionTest, GivesTheSameBitsInAnyBatch) {
  const Attention shape = shape_of(4, 2, 16);
  const std::array originals{Sequence(shape, 150, 1), Sequence(shape, 3, 2), Sequence(shape, 40, 3)};
  auto [a, b, c] = originals;
  AttentionRig rig(make_backend(), shape);
  rig.step({{&a, 0, 131}, {&b, 0, 1}});
  rig.step({{&b, 1, 1}, {&c, 0, 39}, {&a, 131, 1}});
  rig.step({{&c, 39, 1}, {&a, 132, 18}, {&b, 2, 1}});
  EXPECT_TRUE(same_bits(a.output, rig.run(originals[0], 150)));
  EXPECT_TRUE(same_bits(b.output, rig.run(originals[1], 150)));
  EXPECT_TRUE(same_bits(c.output, rig.run(originals[2], 150)));
}

TEST_P(AttentionTest, IgnoresWhatATileHoldsPastThePosition) {
  const Attention shape = shape_of(2, 1, 24);
  const Sequence original(shape, 32, 1);
  Sequence sequence = original;
  for (Matrix* matrix : {&sequence.keys, &sequence.values}) std::fill(matrix->row(19), matrix->row(32), -1e30F);
  AttentionRig rig(make_backend(), shape);
  rig.step({{&sequence, 0, 32}});
  sequence.keys = original.keys;
  sequence.values = original.values;
  for (int position = 19; position < 32; ++position) rig.step({{&sequence, position, 1}});
  EXPECT_TRUE(same_bits(sequence.output, rig.run(original, 32)));
}

TEST_P(AttentionTest, AttendsForTheOutputRowsAlone) {
  const Attention shape = shape_of(4, 2, 8);
  Sequence a(shape, 40, 1);
  Sequence b(shape, 20, 2);
  AttentionRig rig(make_backend(), shape);
  rig.step({{&a, 0, 40}, {&b, 0, 20}});
  const Batch batch{.tokens = std::vector<TokenId>(45),
                    .entries = {{10, 30, {&a.pages, 1}}, {5, 15, {&b.pages, 1}}},
                    .output_rows = {3, 4, 29, 30, 44}};
  const std::array<Chunk, 5> wanted{{{&a, 13, 1}, {&a, 14, 1}, {&a, 39, 1}, {&b, 5, 1}, {&b, 19, 1}}};
  Matrix queries{5, 32};
  Matrix expected{5, 32};
  for (int row = 0; row < 5; ++row) {
    std::copy_n(wanted[row].sequence->queries.row(wanted[row].position), 32, queries.row(row));
    std::copy_n(wanted[row].sequence->output.row(wanted[row].position), 32, expected.row(row));
  }
  Matrix actual{5, 32};
  rig.backend().plan(batch);
  rig.backend().attend(shape, Rows::kOutputs, queries.tensor(), actual.tensor());
  EXPECT_TRUE(same_bits(actual, expected));
}

// The encoding is spelt out here, apart from the kernels, because peers on other machines depend on it.
TEST_P(AttentionTest, WritesTheDocumentedCellsAndNothingElse) {
  const Attention shape = shape_of(1, 1, 24);
  Sequence sequence(shape, 5, 1);
  AttentionRig rig(make_backend(), shape);
  rig.step({{&sequence, 0, 5}});

  const size_t size = size_of(dtype());
  const size_t cell = size * 32 * 16;
  std::vector<std::byte> expected(rig.cache_bytes().size(), std::byte{0xff});
  std::byte* key_cell = &expected[(sequence.pages[0] * 6 + 2) * cell];
  std::fill_n(key_cell, 2 * cell, std::byte{0});
  const auto put = [&](std::byte* start, int term, int column, float value) {
    const uint16_t half = float_to_bfloat16(value);
    if (size == 4) std::memcpy(start + (term * 16 + column) * size, &value, size);
    if (size == 2) std::memcpy(start + (term / 2 * 32 + column * 2 + term % 2) * size, &half, size);
  };
  for (int token = 0; token < 5; ++token) {
    for (int i = 0; i < 24; ++i) {
      put(key_cell, i, token, sequence.keys.row(token)[i]);
      put(key_cell + cell + i / 16 * size * 256, token, i % 16, sequence.values.row(token)[i]);
    }
  }
  EXPECT_TRUE(rig.cache_bytes() == expected);
}

TEST_P(AttentionTest, AFloat8CacheGivesTheBitsOfAPlainOneWithTheRoundedValues) {
  for (const auto& [shape, tokens] : {std::pair{shape_of(4, 2, 24), 150},
                                      {shape_of(2, 1, 2, 21), 150},
                                      {shape_of(2, 1, 80), 35},
                                      {shape_of(2, 1, 8, 0, {4, 8, 3, 1}), 150}}) {
    Sequence sequence(shape, tokens, 1);
    sequence.keys.row(3)[1] = 900;
    sequence.values.row(20)[0] = -3e4F;
    std::fill(sequence.values.row(5), sequence.values.row(6), 0.0F);
    std::for_each(sequence.values.row(0), sequence.values.row(1), [](float& value) { value *= 1e-6F; });
    Sequence rounded = sequence;
    rounded.keys = rounded_to_float8(sequence.keys, shape.head_size);
    rounded.values = rounded_to_float8(sequence.values, shape.head_size);
    const Matrix expected = AttentionRig(make_backend(), shape).run(rounded, tokens);
    for (const int chunk : {1, 37, tokens}) {
      AttentionRig rig(make_backend(chunk % 3 + 1, {.float8_cache = true}), shape, 48, AxisOrder::kLBNHC);
      EXPECT_TRUE(same_bits(rig.run(sequence, chunk), expected)) << shape.head_size << ", chunks of " << chunk;
    }
  }
}

TEST_P(AttentionTest, WritesTheDocumentedFloat8CellsAndSaturates) {
  const Attention shape = shape_of(1, 1, 4);
  Sequence sequence(shape, 2, 1);
  sequence.keys.values = {1, -0.5F, 0.3F, 1e-5F, HUGE_VALF, -HUGE_VALF, 0, 1};
  sequence.values = sequence.keys;
  AttentionRig rig(make_backend(1, {.float8_cache = true}), shape);
  rig.step({{&sequence, 0, 2}});

  // Words of keys are tokens, with elements 0, 2, 1 and 3. Words of values are elements, with tokens 0, 2, 1 and 3.
  std::array<uint32_t, 160> expected{0x00e86270, 0x00fe007e};
  std::ranges::copy(std::array{0x007e0070U, 0x00fe00e8U, 0x00000062U}, &expected[80]);
  for (const int scales : {64, 144}) {
    expected[scales] = ((120 - 7) << 7) * 0x10001;
    expected[scales + 1] = (239 << 7) * 0x10001;
  }
  std::array<uint32_t, 160> actual{};
  std::memcpy(actual.data(), &rig.cache_bytes()[(sequence.pages[0] * 3 + 1) * sizeof(actual)], sizeof(actual));
  EXPECT_EQ(actual, expected);
}

TEST_P(AttentionTest, NormalisesAndRotatesHeads) {
  const auto backend = make_backend();
  const Batch batch{.tokens = {0, 0, 0}, .entries = {{0, 1}, {31000, 2}}};
  const std::array positions{0, 31000, 31001};
  for (const int pairs : {1, 4, 12, 40, 64}) {
    std::vector<float> frequencies(pairs);
    for (int i = 0; i < pairs; ++i) frequencies[i] = static_cast<float>(std::pow(1e4, -1.0 * i / pairs));
    const Matrix gains = Matrix::random(1, 2 * pairs, 1).rounded_to(dtype());
    const auto rope = backend->load_rope(frequencies, 1.25F);
    const auto norm = backend->load_norm(gains.source(), {1e-3F});
    backend->plan(batch);
    for (const bool normalised : {false, true}) {
      Matrix actual = Matrix::random(3, 6 * pairs, 2);
      Matrix expected = normalised ? reference_norm(actual, gains, 1e-3) : actual;
      for (int head = 0; head < 9; ++head) {
        float* x = &expected.values[head * 2 * pairs];
        for (int i = 0; i < pairs; ++i) {
          const double angle = static_cast<float>(positions[head / 3]) * frequencies[i];
          const double first = x[i];
          x[i] = static_cast<float>(1.25 * (first * std::cos(angle) - x[pairs + i] * std::sin(angle)));
          x[pairs + i] = static_cast<float>(1.25 * (first * std::sin(angle) + x[pairs + i] * std::cos(angle)));
        }
      }
      backend->rotate({2 * pairs, normalised ? norm.get() : nullptr, rope.get()}, actual.tensor());
      EXPECT_TRUE(close_to(actual, expected, 1e-6)) << pairs << " pairs";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, AttentionTest, KernelTest::choices(), KernelTest::name);

}  // namespace
}  // namespace estafet
