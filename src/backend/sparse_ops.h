#pragma once

#include "backend/attention.h"
#include "backend/tensor.h"

namespace estafet {

// For attention over some of the tokens. Backend::write_cache() stores its keys and values.
class SparseOps {
 public:
  virtual ~SparseOps() = default;

  virtual void write_index(const Attention& attention, Tensor index_keys) = 0;
  // As Backend::attend(), but the queries of each KV head see only the blocks that its index query picks.
  virtual void attend(const Attention& attention, Rows rows, Tensor index_queries, Tensor queries, Tensor output) = 0;
  // As Backend::attend(), but a token sees only the groups of tokens that LatentOps::select() gave it, and its own
  // group while that is unfinished. The attention needs no index.
  virtual void attend_groups(const Attention& attention, Rows rows, Tensor selection, int group_size, Tensor queries,
                             Tensor output) = 0;
};

}  // namespace estafet
