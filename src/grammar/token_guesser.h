#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/recent_map.h"
#include "sampling/constraint.h"

namespace estafet::grammar {

// Guesses which token one reply takes where its grammar leaves little choice. Text that is forced gives its longest
// token. But white space is seldom forced, and a model has its own way to cut punctuation into tokens, so what it took
// from the same mask before comes first.
class TokenGuesser {
 public:
  // Stands for a mask, and the kind of byte before it.
  using Situation = uint64_t;

  // `texts` has each token's bytes, and outlives the guesser.
  explicit TokenGuesser(const std::vector<std::string>& texts) : texts_(texts) {}

  // Nothing in free text.
  std::optional<Situation> situation_of(const TokenMask& mask, std::string_view text) const;
  std::optional<TokenId> guess(Situation situation, const TokenMask& mask);
  void learn(Situation situation, TokenId token);

 private:
  static constexpr size_t kMostHabits = 1024;

  struct Habit {
    TokenId token = 0;
    bool steady = true;  // the last time that it could have, no other token came
  };

  std::optional<TokenId> longest_forced(const TokenMask& mask) const;

  const std::vector<std::string>& texts_;
  RecentMap<Habit> habits_{kMostHabits};
};

}  // namespace estafet::grammar
