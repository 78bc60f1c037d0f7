#pragma once

#include <cstdint>
#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"

namespace estafet::bpe {

// The special tokens around a single text, and around a pair.
struct PostProcessor {
  // One of the two texts, or else a special token.
  struct PairItem {
    int text = -1;
    TokenId token = 0;
    uint8_t type = 0;
  };

  explicit PostProcessor(const Json& section);

  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  std::vector<PairItem> pair{{.text = 0}, {.text = 1, .type = 1}};
};

}  // namespace estafet::bpe
