#pragma once

#include <memory>
#include <vector>

#include "grammar/matcher.h"
#include "text/detokenizer.h"
#include "text/output/parser.h"

namespace estafet::grammar {

struct ThinkingBudget {
  int tokens = 0;
  std::vector<TokenId> ending;  // the tokens of the marker that ends reasoning
  int vocabulary_size = 0;
};

// Makes the model end its reasoning once it has spent the budget. `text` and `syntax` are those of the reply, so that
// both see the reasoning alike. `grammar` holds the output too, and may be null.
std::shared_ptr<Matcher> with_thinking_budget(std::shared_ptr<Matcher> grammar, ThinkingBudget budget, Detokenizer text,
                                              OutputSyntax syntax);

}  // namespace estafet::grammar
