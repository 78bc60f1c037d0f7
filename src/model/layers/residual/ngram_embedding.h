#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backend/hyper_ops.h"
#include "model/layers/recurrent/convolution.h"

namespace estafet {

// Each head hashes the n-gram that ends at a token into rows of its own in one table.
struct NgramSpec {
  int vocabulary_size = 0;
  int longest = 0;  // of the n-grams, from 2 to kMaxTaps; each length has equally many heads
  int head_size = 0;
  TokenId end_token = 0;             // stands in for it and every token before it, and for those before the start
  std::vector<int64_t> multipliers;  // by how far back a token is
  std::vector<int64_t> head_rows;
  int table_rows = 0;  // at least those of all heads
  int shards = 0;      // in which a checkpoint may keep the table

  int size() const { return count_of(head_rows) * head_size; }
};

class NgramEmbedding {
 public:
  // `loader` is at the embedding.
  NgramEmbedding(const Loader& loader, NgramSpec spec, int layer);

  const PartShare& cache_part() const { return history_.cache_part(); }
  // For all of the step's tokens, with the heads side by side.
  Tensor run(Pass& pass, int tokens) const;

 private:
  void read_stored_hashing(const Loader& loader);
  NgramHash hash_of(int head) const;

  NgramSpec spec_;
  std::vector<int64_t> first_rows_;  // by head
  CausalConvolution history_;
  // A rank has the heads that reach into its share of the columns, so no token decides which rank holds a row.
  int first_head_ = 0;
  std::vector<NgramHash> hashes_;
  Range held_;  // rows of the table
  std::unique_ptr<Linear> table_;
};

}  // namespace estafet
