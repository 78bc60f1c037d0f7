#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/types.h"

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

  // For instances that publish KV events, which name blocks by their real tokens.
  std::string salt;
  std::vector<TokenId> ids;     // of the first prompt, if it came as ids
  bool is_one_text = false;     // so that /tokenize can give its ids
  std::vector<uint64_t> links;  // the instances' hash after every kKeyBlockTokens ids; a KeyResolver fills it in
};

// Accepts any JSON: it is for an instance to say what is wrong with a request.
PromptKey make_prompt_key(const Json& body, std::string_view cache_scope = {});

// An adapter's KV is cached apart from the base model's, under the digest of its content.
void add_adapter(PromptKey& key, std::string_view digest);

// Empty if `list` is no list. An item that is no id counts as 0.
std::vector<TokenId> ids_in(const Json& list);

}  // namespace estafet::router
