#include "grammar/token_guesser.h"

#include <algorithm>
#include <bit>
#include <cctype>

#include "base/hash.h"

namespace estafet::grammar {

std::optional<TokenGuesser::Situation> TokenGuesser::situation_of(const TokenMask& mask, std::string_view text) const {
  constexpr size_t kFreeFromOneIn = 4;
  size_t allowed = 0;
  for (const uint32_t word : mask) allowed += std::popcount(word);
  if (allowed * kFreeFromOneIn > texts_.size()) return std::nullopt;
  const uint8_t last = text.empty() ? 0 : text.back();
  return checksum(mask.data(), mask.size() * sizeof(uint32_t), std::isalnum(last) != 0 ? 'a' : last);
}

std::optional<TokenId> TokenGuesser::guess(Situation situation, const TokenMask& mask) {
  const Habit* habit = habits_.find(situation);
  return habit != nullptr && habit->steady ? habit->token : longest_forced(mask);
}

void TokenGuesser::learn(Situation situation, TokenId token) {
  const Habit* habit = habits_.find(situation);
  habits_.put(situation, {.token = token, .steady = habit == nullptr || habit->token == token});
}

// The longest token that contradicts no other: each one that is allowed starts it, or starts with it.
std::optional<TokenId> TokenGuesser::longest_forced(const TokenMask& mask) const {
  constexpr size_t kMostRivals = 64;
  std::vector<TokenId> allowed;
  for (size_t index = 0; index < mask.size(); ++index) {
    for (uint32_t word = mask[index]; word != 0; word &= word - 1) {
      allowed.push_back(static_cast<TokenId>(index * kMaskWordBits) + std::countr_zero(word));
      // A token without text ends the reply.
      if (allowed.size() > kMostRivals || texts_[allowed.back()].empty()) return std::nullopt;
    }
  }
  std::optional<TokenId> longest;
  for (const TokenId token : allowed) {
    const std::string& text = texts_[token];
    const auto agrees = [&](TokenId other) {
      return text.starts_with(texts_[other]) || texts_[other].starts_with(text);
    };
    if ((!longest || text.size() > texts_[*longest].size()) && std::ranges::all_of(allowed, agrees)) longest = token;
  }
  return longest;
}

}  // namespace estafet::grammar
