#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/types.h"
#include "sampling/constraint.h"
#include "text/tokenizer.h"

namespace estafet::grammar {

inline constexpr std::chrono::seconds kMaxCompileTime{20};
inline constexpr std::chrono::seconds kMaxMaskTime{2};

// Holds one choice to a grammar. Once the grammar is complete it allows only the end tokens.
class Matcher : public Constraint {
 public:
  // Takes in output that came before. False if the grammar does not allow it.
  virtual bool follow(std::span<const TokenId> output) = 0;
  // Why it has given up and allows only the end tokens, or empty. Any thread may ask.
  virtual std::string failure() const = 0;
};

// Immutable, so any number of requests and threads may share it.
class Grammar {
 public:
  virtual ~Grammar() = default;
  virtual std::shared_ptr<Matcher> start() const = 0;
};

struct Vocabulary {
  Tokenizer tokenizer;
  int size = 0;                     // the model's
  std::vector<TokenId> end_tokens;  // not empty
  std::vector<TokenId> markers;     // the special tokens that a grammar may spell out
};

// Compiles the text of Rules for one vocabulary, and remembers the results.
class Compiler {
 public:
  // Costs nothing until the first compilation.
  explicit Compiler(Vocabulary vocabulary);
  ~Compiler();

  // Null unless it has been compiled. Quick, and any thread may call it at any time.
  std::shared_ptr<const Grammar> find(const std::string& ebnf) const;
  // One thread at a time may call it. Throws kInvalid for a grammar that is malformed or takes too long.
  std::shared_ptr<const Grammar> compile(const std::string& ebnf);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace estafet::grammar
