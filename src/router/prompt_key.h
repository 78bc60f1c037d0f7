#pragma once

#include <cstdint>
#include <vector>

#include "base/json_fwd.h"

namespace estafet::router {

inline constexpr int kKeyBlockTokens = 16;

// A prompt as the router sees it, without a tokenizer: text counts four bytes to a token. A wrong guess costs time
// and never changes an answer.
struct PromptKey {
  struct Block {
    uint64_t hash = 0;  // of everything up to the block's end
    int tokens = 0;     // likewise
  };

  // Of the first prompt, if there are several. Each message of a chat ends a block.
  std::vector<Block> blocks;
  // Of all the prompts.
  int tokens = 0;
  int prompts = 1;
};

// Accepts any JSON: it is for an instance to say what is wrong with a request.
PromptKey make_prompt_key(const Json& body);

}  // namespace estafet::router
