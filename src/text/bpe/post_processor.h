#pragma once

#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"

namespace estafet::bpe {

// The special tokens around a single text.
struct PostProcessor {
  explicit PostProcessor(const Json& section);

  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
};

}  // namespace estafet::bpe
