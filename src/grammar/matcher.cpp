#include "grammar/matcher.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/error.h"

namespace estafet::grammar {
namespace {

class RuleMatcher final : public Matcher {
 public:
  explicit RuleMatcher(std::shared_ptr<const Grammar> grammar) : grammar_(std::move(grammar)) {}

  bool follow(std::span<const TokenId> output) override {
    if (!std::exchange(begun_, true)) {
      run_.limit_time();
      paths_ = run_.begin(*grammar_->start);
      hand_over();
    }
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

  std::string failure() const override {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 private:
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
  mutable std::mutex mutex_;
  std::string failure_;
};

}  // namespace

std::shared_ptr<Matcher> start_matcher(std::shared_ptr<const Grammar> grammar) {
  return std::make_shared<RuleMatcher>(std::move(grammar));
}

}  // namespace estafet::grammar
