#pragma once

#include "backend/attention.h"
#include "backend/tensor.h"

namespace estafet {

// For attention that has an index. Backend::write_cache() stores its keys and values.
class SparseOps {
 public:
  virtual ~SparseOps() = default;

  virtual void write_index(const Attention& attention, Tensor index_keys) = 0;
  // As Backend::attend(), but the queries of each KV head see only the blocks that its index query picks.
  virtual void attend(const Attention& attention, Rows rows, Tensor index_queries, Tensor queries, Tensor output) = 0;
};

}  // namespace estafet
