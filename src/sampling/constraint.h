#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/types.h"

namespace estafet {

inline constexpr size_t kMaskWordBits = 32;

// Token t may be sampled if bit t % 32 of word t / 32 is set. An empty mask allows every token.
using TokenMask = std::vector<uint32_t>;

// Decides which tokens may continue one choice's output. One thread at a time calls it.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // `output` is all that the choice has so far, and extends that of the last call. Never throws.
  virtual TokenMask next_tokens(std::span<const TokenId> output) = 0;

  // These two serve drafts. They change no later mask, and never throw.
  // The mask after one more token, which the latest mask allows. next_tokens() forgets all that was supposed.
  virtual std::optional<TokenMask> suppose(TokenId /*token*/) { return std::nullopt; }
  // The token that will probably be chosen from the latest mask.
  virtual std::optional<TokenId> likely_token(const TokenMask& /*latest*/) { return std::nullopt; }
};

}  // namespace estafet
