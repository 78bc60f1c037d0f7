#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "sampling/constraint.h"

namespace estafet::grammar {

// Keeps output valid UTF-8. xgrammar's patterns admit overlong forms and surrogates, which a client would get as
// several U+FFFD.
class Utf8Filter {
 public:
  // What the next byte must be: the start of a character, or one of seven kinds of continuation.
  using State = uint8_t;
  static constexpr State kStateCount = 8;

  explicit Utf8Filter(std::span<const std::string> token_texts);

  // Output starts in the state 0.
  State after(State state, TokenId token) const { return transitions_[token][state] % kStateCount; }
  void narrow(TokenMask& mask, State state) const;

 private:
  std::vector<std::array<State, kStateCount>> transitions_;  // by token; kStateCount where it cannot follow
  std::array<TokenMask, kStateCount> masks_;
};

}  // namespace estafet::grammar
