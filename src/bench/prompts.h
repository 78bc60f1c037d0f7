#pragma once

#include <cstdint>
#include <vector>

#include "base/hash.h"
#include "base/types.h"

namespace estafet::bench {

// Seeded random prompts. Successive ones differ in their first token, so a prefix cache cannot help.
class PromptSource {
 public:
  PromptSource(uint64_t seed, int vocabulary_size)
      : counter_(mix64(seed)), first_token_(counter_), vocabulary_size_(static_cast<uint64_t>(vocabulary_size)) {}

  std::vector<TokenId> next(int length) {
    first_token_ = (first_token_ + 1) % vocabulary_size_;
    std::vector<TokenId> prompt{static_cast<TokenId>(first_token_)};
    while (count_of(prompt) < length) prompt.push_back(static_cast<TokenId>(mix64(++counter_) % vocabulary_size_));
    return prompt;
  }

 private:
  uint64_t counter_;
  uint64_t first_token_;
  uint64_t vocabulary_size_;
};

}  // namespace estafet::bench
