#include "grammar/thinking_budget.h"

#include <utility>

namespace estafet::grammar {
namespace {

class BudgetMatcher final : public Matcher {
 public:
  BudgetMatcher(std::shared_ptr<Matcher> grammar, ThinkingBudget budget, Detokenizer text, OutputSyntax syntax)
      : grammar_(std::move(grammar)), budget_(std::move(budget)), text_(std::move(text)), parser_(std::move(syntax)) {}

  bool follow(std::span<const TokenId> output) override { return !grammar_ || grammar_->follow(output); }

  TokenMask next_tokens(std::span<const TokenId> output) override {
    for (; read_ < output.size(); ++read_) read(output[read_]);
    supposed_ = 0;
    TokenMask mask = grammar_ ? grammar_->next_tokens(output) : TokenMask();
    if (!parser_.is_reasoning() || spent_ < budget_.tokens) return mask;
    const TokenId token = budget_.ending[forced_];
    // A grammar first has the model finish its character.
    if (!mask.empty() && !allows_token(mask, token)) return mask;
    mask.assign(ceil_div(static_cast<size_t>(budget_.vocabulary_size), kMaskWordBits), 0);
    allow_token(mask, token);
    return mask;
  }

  // Only as far as the budget cannot run out.
  std::optional<TokenMask> suppose(TokenId token) override {
    ++supposed_;
    if (spent_ + supposed_ >= budget_.tokens) return std::nullopt;
    return grammar_ ? grammar_->suppose(token) : TokenMask();
  }

  std::optional<TokenId> likely_token(const TokenMask& latest) override {
    return grammar_ ? grammar_->likely_token(latest) : std::nullopt;
  }

  std::string failure() const override { return grammar_ ? grammar_->failure() : std::string(); }

 private:
  void read(TokenId token) {
    const bool was_reasoning = parser_.is_reasoning();
    const bool was_forced = was_reasoning && spent_ >= budget_.tokens && token == budget_.ending[forced_];
    forced_ = was_forced ? (forced_ + 1) % budget_.ending.size() : 0;
    ParsedOutput ignored;
    parser_.push(text_.push(token), ignored);
    if (was_reasoning && parser_.is_reasoning()) ++spent_;
  }

  std::shared_ptr<Matcher> grammar_;
  ThinkingBudget budget_;
  Detokenizer text_;
  OutputParser parser_;
  size_t read_ = 0;
  int spent_ = 0;
  int supposed_ = 0;
  size_t forced_ = 0;  // tokens of the ending
};

}  // namespace

std::shared_ptr<Matcher> with_thinking_budget(std::shared_ptr<Matcher> grammar, ThinkingBudget budget, Detokenizer text,
                                              OutputSyntax syntax) {
  return std::make_shared<BudgetMatcher>(std::move(grammar), std::move(budget), std::move(text), std::move(syntax));
}

}  // namespace estafet::grammar
