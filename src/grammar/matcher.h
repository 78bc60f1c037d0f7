#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "grammar/ebnf.h"
#include "grammar/rules/rule.h"
#include "grammar/token_masks.h"
#include "sampling/constraint.h"

namespace estafet::grammar {

// Holds one choice to a grammar. Once the grammar is complete it allows only the end tokens.
class Matcher : public Constraint {
 public:
  // Takes in output that came before. False if the grammar does not allow it. Throws kInvalid if that takes too long.
  virtual bool follow(std::span<const TokenId> output) = 0;
  // Why it has given up and allows only the end tokens, or empty. Any thread may ask.
  virtual std::string failure() const = 0;
};

// Immutable, so any number of requests and threads may share it.
struct Grammar {
  std::vector<std::unique_ptr<Rule>> rules;
  const Rule* start = nullptr;
  std::shared_ptr<const EbnfGrammar> ebnf;  // that takes over from the rules, or null
  std::shared_ptr<const TokenMasks> masks;
  std::vector<TokenId> end_tokens;
};

std::shared_ptr<Matcher> start_matcher(std::shared_ptr<const Grammar> grammar);

}  // namespace estafet::grammar
