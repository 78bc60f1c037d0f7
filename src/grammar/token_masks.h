#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/recent_map.h"
#include "base/types.h"
#include "grammar/rules/rule.h"
#include "sampling/constraint.h"

namespace estafet::grammar {

class TextRule;

// Finds the tokens that paths can take. Any number of threads may share it.
class TokenMasks {
 public:
  // A token without text is never allowed.
  explicit TokenMasks(std::vector<std::string> texts);

  const std::vector<std::string>& texts() const { return texts_; }

  // `paths` are those of `run` after `text`.
  TokenMask allowed(Run& run, const Paths& paths, std::string_view text) const;

 private:
  struct Token {
    std::string_view text;
    TokenId id = 0;
  };

  // The part of a mask in free text that does not depend on the rules around the text, and can therefore be cached.
  struct TextMask {
    TokenMask inside;            // the tokens that stay within the text
    std::vector<Token> leaving;  // those that may run past its end, sorted; each has to be tried
  };

  std::shared_ptr<const TextMask> mask_in_text(const TextRule& rule, const Scanner& scanner) const;

  std::vector<std::string> texts_;
  std::string sorted_bytes_;
  std::vector<Token> sorted_;  // by their bytes, which are in sorted_bytes_
  size_t longest_ = 0;

  static constexpr size_t kCachedMasks = 1024;
  mutable std::mutex mutex_;
  mutable RecentMap<std::shared_ptr<const TextMask>> text_masks_{kCachedMasks};
};

inline void allow_token(TokenMask& mask, TokenId token) {
  mask[token / kMaskWordBits] |= 1U << (token % kMaskWordBits);
}
inline bool allows_token(const TokenMask& mask, TokenId token) {
  return ((mask[token / kMaskWordBits] >> (token % kMaskWordBits)) & 1U) != 0;
}

}  // namespace estafet::grammar
