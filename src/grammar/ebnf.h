#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "base/types.h"
#include "grammar/effort.h"
#include "sampling/constraint.h"

// A user's own EBNF may be any context-free grammar, so it runs on xgrammar's Earley parser.
namespace estafet::grammar {

inline constexpr size_t kMaxEbnfBytes = size_t{1} << 20U;

class EbnfFollower {
 public:
  virtual ~EbnfFollower() = default;
  // False if the grammar does not allow it. An end token is allowed once the text is complete.
  virtual bool take(TokenId token) = 0;
  // Adds to `mask`. Throws kInvalid if it takes too long.
  virtual void allow_next(TokenMask& mask) = 0;
  virtual std::unique_ptr<EbnfFollower> fork() const = 0;
};

class EbnfGrammar {
 public:
  virtual ~EbnfGrammar() = default;
  virtual std::unique_ptr<EbnfFollower> start() const = 0;
  virtual size_t bytes() const = 0;
};

// Any number of threads may share it.
class EbnfCompiler {
 public:
  EbnfCompiler(const std::vector<std::string>& token_texts, const std::vector<TokenId>& end_tokens);
  ~EbnfCompiler();

  // The grammar starts at `root`. Throws kInvalid if it is malformed or takes too long.
  std::shared_ptr<const EbnfGrammar> compile(const std::string& ebnf, Effort& effort) const;

 private:
  struct Tokens;
  std::unique_ptr<const Tokens> tokens_;
};

}  // namespace estafet::grammar
