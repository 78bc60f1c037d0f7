#pragma once

#include <memory>

#include "model/layers/attention/self_attention.h"
#include "model/layers/layer.h"

namespace estafet {

// The index queries and keys of block-sparse attention. A rank has the queries of its own KV heads, and all the keys.
class BlockIndexer {
 public:
  // `loader` is at the attention block.
  BlockIndexer(const Loader& loader, const AttentionSpec& spec, Range own_kv_heads);

  int key_size() const { return head_size_; }
  int query_size() const { return heads_ * head_size_; }

  // Fills `output` with each token's key and then its queries, and stores the keys.
  void write_cache(Pass& pass, const Attention& attention, BlockInput input, Tensor output) const;

 private:
  void rotate(Pass& pass, const Norm& norm, Tensor heads) const;

  int heads_;
  int head_size_;
  std::unique_ptr<Linear> projection_;
  std::unique_ptr<Norm> query_norm_;
  std::unique_ptr<Norm> key_norm_;
  std::shared_ptr<const Rope> rope_;
  std::shared_ptr<const Rope> second_half_rope_;  // null unless a head's second half turns by other angles
};

}  // namespace estafet
