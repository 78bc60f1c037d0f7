#pragma once

#include <array>
#include <numeric>

#include "backend/attention.h"
#include "backend/fixture.h"

namespace estafet {

// Their products are exact in any arithmetic, and often tie.
inline Matrix small_integers(int rows, int columns, uint64_t seed) {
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

inline Attention shape_of(int heads, int kv_heads, int head_size, int window = 0, BlockIndex index = {}) {
  return {1, heads, kv_heads, head_size, 1 / std::sqrt(static_cast<float>(head_size)), window, index};
}

inline std::vector<int> picked_blocks(const BlockIndex& index, const Sequence& sequence, int token, int kv_head) {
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

inline std::vector<int> seen_tokens(const Attention& shape, const Sequence& sequence, int token, int kv_head) {
  const int size = shape.index.block_tokens;
  std::vector<int> seen;
  if (size == 0) {
    seen.resize(shape.window > 0 ? std::min(shape.window, token + 1) : token + 1);
    if (shape.chunked) seen.resize(token % shape.window + 1);
    std::iota(seen.begin(), seen.end(), token + 1 - count_of(seen));
    return seen;
  }
  for (const int block : picked_blocks(shape.index, sequence, token, kv_head)) {
    for (int each = block * size; each < std::min((block + 1) * size, token + 1); ++each) seen.push_back(each);
  }
  return seen;
}

inline Matrix reference_attention(const Attention& shape, const Sequence& sequence, DType dtype,
                                  const Matrix* sinks = nullptr) {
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
      double total = sinks != nullptr ? std::exp(double{sinks->values[head]}) : 0;
      for (const int seen : seen_tokens(shape, sequence, token, kv_head)) {
        const float* key = keys.row(seen) + kv_column;
        const float* value = values.row(seen) + kv_column;
        double score = 0;
        for (int i = 0; i < size; ++i) score += double{query[i]} * key[i];
        score *= shape.scale;
        const double weight = std::exp(shape.softcap > 0 ? shape.softcap * std::tanh(score / shape.softcap) : score);
        total += weight;
        for (int i = 0; i < size; ++i) sums[i] += weight * value[i];
      }
      for (int i = 0; i < size; ++i) output.row(token)[head * size + i] = static_cast<float>(sums[i] / total);
    }
  }
  return output;
}

// Each head on its own scale, to 4 significant bits, and to zero below the least normal code.
inline Matrix rounded_to_float8(Matrix heads, int head_size) {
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

// The middle one of three layers, in a cache that starts out full of NaN. Pages behind a window are taken away.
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
      const int first_seen = shape_.window > 0 ? std::max(0, position + 1 - shape_.window) : 0;
      std::fill_n(sequence->pages.begin(), first_seen / block_size_, kNoPage);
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

}  // namespace estafet
