#pragma once

#include <memory>
#include <vector>

#include "model/layers/attention/self_attention.h"

namespace estafet {

// What lets grouped-query attention see only some tokens: an index of its own, and the attention over what that picks.
class SparseAttention {
 public:
  virtual ~SparseAttention() = default;

  virtual int most_tokens() const = 0;  // that a token sees
  // The columns that write_cache() fills. The last `query_columns()` of them are carried to attend().
  virtual int columns() const = 0;
  virtual int query_columns() const = 0;

  // Those that Backend::cache_parts() does not give.
  virtual void add_cache_parts(const Backend& /*backend*/, std::vector<PartShare>& /*shares*/) const {}
  virtual void write_cache(Pass& pass, const Attention& shape, BlockInput input, Tensor output) const = 0;
  virtual void attend(Pass& pass, const Attention& shape, Tensor index_queries, Tensor queries,
                      Tensor output) const = 0;
};

// Null if the attention is dense. `loader` is at the attention block.
std::unique_ptr<SparseAttention> load_sparse_attention(const Loader& loader, const AttentionSpec& spec,
                                                       Range own_kv_heads, const std::shared_ptr<const Rope>& rope,
                                                       int layer);

}  // namespace estafet
