#pragma once

#include "backend/tensor.h"

namespace estafet {

// How block-sparse attention picks what a token sees. Each token has one index key, and an index query for each KV
// head. A block's score is the largest product of that query with its keys, and ties go to the earlier block.
struct BlockIndex {
  int head_size = 0;  // 0 means that attention is dense
  int block_tokens = 0;
  int kept_blocks = 0;
  int local_blocks = 0;  // so many of the kept ones are the latest, whatever their scores
};

// One layer's grouped-query attention, over the heads that this rank holds. Its cache parts are the keys, the values,
// and then any index keys.
struct Attention {
  int layer = 0;  // whose cache parts it uses. Several layers may attend to the same
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;  // even
  float scale = 1;    // of the scores, usually 1 / sqrt(head_size)
  int window = 0;     // a token sees this many tokens, itself included; 0 is no limit
  BlockIndex index;   // not with a window

  // None of the rest goes with an index, or changes the cache parts.

  // The window does not slide: the positions form chunks of `window`, and a token sees its own chunk up to itself.
  bool chunked = false;
  float softcap = 0;  // unless 0, a scaled score s becomes softcap * tanh(s / softcap)
  // A score for each of the `heads`, neither scaled nor capped. It joins the head's softmax once, and has no value.
  const Values* sinks = nullptr;
};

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
