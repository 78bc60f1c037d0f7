#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/types.h"
#include "grammar/matcher.h"
#include "text/tokenizer.h"

namespace estafet::grammar {

struct AnswerForm;

struct Vocabulary {
  Tokenizer tokenizer;
  int size = 0;                     // the model's
  std::vector<TokenId> end_tokens;  // not empty
  std::vector<TokenId> markers;     // the special tokens that a grammar may spell out
};

// Compiles grammars for one vocabulary, and remembers the results, failures too. Any number of threads may call it.
// Both calls throw an Error for a form that cannot be enforced, whose field is the path of the part at fault.
class Compiler {
 public:
  // Costs nothing until the first compilation.
  explicit Compiler(Vocabulary vocabulary);
  ~Compiler();

  // Null unless it has been compiled. It never waits.
  std::shared_ptr<const Grammar> find(const AnswerForm& form) const;
  // Null if `abandoned` is set before it is done. Only a few heavy compilations run at a time, and they lower the
  // priority of their threads for good. An ordinary one waits for none of them.
  std::shared_ptr<const Grammar> compile(const AnswerForm& form, const std::atomic<bool>& abandoned);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace estafet::grammar
