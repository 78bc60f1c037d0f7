#pragma once

namespace estafet {

// One layer's grouped-query attention, over the heads that this rank holds.
struct Attention {
  int layer = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;  // even
  float scale = 1;    // of the scores, usually 1 / sqrt(head_size)
  int window = 0;     // a token sees this many tokens, itself included; 0 is no limit
};

}  // namespace estafet
