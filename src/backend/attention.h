#pragma once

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
  int layer = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;  // even
  float scale = 1;    // of the scores, usually 1 / sqrt(head_size)
  int window = 0;     // a token sees this many tokens, itself included; 0 is no limit
  BlockIndex index;   // not with a window
};

}  // namespace estafet
