#include "grammar/matcher.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/recent_map.h"
#include "sampling/constraint.h"

namespace estafet::grammar {
namespace {

// Guesses the next token of one reply, for drafts, where its grammar leaves little choice. The guess is the token that
// the reply took from the same mask before: white space is seldom forced, and each model cuts punctuation into tokens
// in its own way. Failing that, it is the longest token of the text that is forced.
class TokenGuesser {
 public:
  // A hash of a mask and of the kind of byte before it.
  using Situation = uint64_t;

  // `texts` has each token's bytes, and outlives the guesser.
  explicit TokenGuesser(const std::vector<std::string>& texts) : texts_(texts) {}

  // Nothing where the mask allows so many tokens that the text is free.
  std::optional<Situation> situation_of(const TokenMask& mask, std::string_view text) const;
  std::optional<TokenId> guess(Situation situation, const TokenMask& mask);
  void learn(Situation situation, TokenId token);

 private:
  static constexpr size_t kMostHabits = 1024;

  struct Habit {
    TokenId token = 0;
    bool steady = true;  // false if the token before it in this situation was another
  };

  std::optional<TokenId> longest_forced(const TokenMask& mask) const;

  const std::vector<std::string>& texts_;
  RecentMap<Habit> habits_{kMostHabits};
};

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

class RuleMatcher final : public Matcher {
 public:
  explicit RuleMatcher(std::shared_ptr<const Grammar> grammar)
      : grammar_(std::move(grammar)), guesser_(grammar_->masks->texts()) {}

  bool follow(std::span<const TokenId> output) override {
    if (!std::exchange(begun_, true)) {
      run_.limit_time();
      paths_ = run_.begin(*grammar_->start);
      hand_over();
    }
    forget_supposed(output);
    for (; followed_ < output.size() && !ended_; ++followed_) {
      if (!take(output[followed_])) return false;
    }
    return true;
  }

  TokenMask next_tokens(std::span<const TokenId> output) override {
    try {
      if (failure().empty() && !follow(output)) {
        fail(ErrorKind::kInternal, "a token was sampled that the grammar does not allow");
      }
      if (failure().empty() && !ended_) return allowed();
    } catch (const std::exception& error) {
      const std::scoped_lock lock(mutex_);
      failure_ = error.what();
    }
    TokenMask mask(ceil_div(grammar_->masks->texts().size(), kMaskWordBits));
    for (const TokenId token : grammar_->end_tokens) allow_token(mask, token);
    return mask;
  }

  std::optional<TokenMask> suppose(TokenId token) override {
    if (ended_ || !failure().empty()) return std::nullopt;
    try {
      if (!followed_place_) followed_place_ = copy_place();
      supposed_.push_back(token);
      if (take(token) && !ended_) return allowed();
    } catch (const std::exception&) {
      // It counts only if the token really comes, and next_tokens() then meets it again.
      return std::nullopt;
    }
    return std::nullopt;
  }

  std::optional<TokenId> likely_token(const TokenMask& latest) override {
    const std::optional<TokenGuesser::Situation> situation = guesser_.situation_of(latest, text_);
    situations_.resize(supposed_.size() + 1);
    situations_.back() = situation;
    return situation ? guesser_.guess(*situation, latest) : std::nullopt;
  }

  std::string failure() const override {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 private:
  // Where some output has led.
  struct Place {
    Paths paths;
    size_t bytes = 0;
    std::vector<std::unique_ptr<EbnfFollower>> followers;
  };

  Place copy_place() const {
    Place place{paths_, text_.size()};
    place.followers.reserve(followers_.size());
    for (const auto& follower : followers_) place.followers.push_back(follower->fork());
    return place;
  }

  // Learns what came of the masks that the output has reached, and goes back to the last token that was followed.
  void forget_supposed(std::span<const TokenId> output) {
    for (size_t index = 0; index < situations_.size() && followed_ + index < output.size(); ++index) {
      const TokenId token = output[followed_ + index];
      if (situations_[index]) guesser_.learn(*situations_[index], token);
      if (index < supposed_.size() && supposed_[index] != token) break;
    }
    situations_.clear();
    supposed_.clear();
    if (!followed_place_) return;
    paths_ = std::move(followed_place_->paths);
    text_.resize(followed_place_->bytes);
    followers_ = std::move(followed_place_->followers);
    ended_ = false;
    followed_place_.reset();
  }

  // EBNF starts between two tokens.
  void hand_over() {
    if (paths_.may_hand_over) followers_.push_back(grammar_->ebnf->start());
  }

  bool take(TokenId token) {
    run_.limit_time();
    std::erase_if(followers_, [&](const auto& follower) { return !follower->take(token); });
    if (std::ranges::count(grammar_->end_tokens, token) > 0) return ended_ = paths_.may_end || !followers_.empty();
    const std::string& bytes = grammar_->masks->texts()[token];
    if (bytes.empty()) paths_ = {};
    for (const char byte : bytes) {
      Paths next;
      run_.advance(paths_, text_.size(), byte, next);
      paths_ = std::move(next);
      text_ += byte;
    }
    hand_over();
    return !paths_.empty() || !followers_.empty();
  }

  TokenMask allowed() {
    run_.limit_time();
    TokenMask mask = grammar_->masks->allowed(run_, paths_, text_);
    for (const TokenId token : grammar_->end_tokens) {
      if (paths_.may_end) allow_token(mask, token);
    }
    for (const auto& follower : followers_) follower->allow_next(mask);
    if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
      fail(ErrorKind::kInvalid, "no token can continue the output");
    }
    return mask;
  }

  std::shared_ptr<const Grammar> grammar_;
  Run run_;
  Paths paths_;
  std::string text_;
  std::vector<std::unique_ptr<EbnfFollower>> followers_;
  size_t followed_ = 0;
  bool begun_ = false;
  bool ended_ = false;
  std::optional<Place> followed_place_;  // while tokens are supposed
  std::vector<TokenId> supposed_;
  std::vector<std::optional<TokenGuesser::Situation>> situations_;  // before each of those, and after the last
  TokenGuesser guesser_;
  mutable std::mutex mutex_;
  std::string failure_;
};

}  // namespace

std::shared_ptr<Matcher> start_matcher(std::shared_ptr<const Grammar> grammar) {
  return std::make_shared<RuleMatcher>(std::move(grammar));
}

}  // namespace estafet::grammar
