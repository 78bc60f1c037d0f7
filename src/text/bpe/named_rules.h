#pragma once

#include <span>
#include <string_view>

#include "text/bpe/conversion.h"

namespace estafet::bpe {

// GGUF names a pre-tokenizer and leaves its rules to the reader. These are those of the original tokenizer.json.
struct NamedRules {
  std::string_view name;
  WordRules rules{};
  bool adds_bos = false;  // unless the file says
};

std::span<const NamedRules> named_word_rules();

}  // namespace estafet::bpe
