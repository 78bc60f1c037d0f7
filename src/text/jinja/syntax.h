#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

// A variable's name, as a number that is dense within one template.
using Symbol = size_t;

// The names that the evaluator binds itself, in the order of kImplicitNames.
enum : Symbol { kLoopSymbol, kCallerSymbol, kVarargsSymbol, kKwargsSymbol };
inline constexpr std::string_view kImplicitNames[] = {"loop", "caller", "varargs", "kwargs"};

enum class ExpressionKind : uint8_t {
  kLiteral,
  kVariable,
  kCaptured,  // the text of the block that a chain of filters is applied to
  kList,
  kTuple,
  kDict,         // keys and values alternate
  kAttribute,    // owner
  kItem,         // owner, key
  kSlice,        // owner, start, stop, step
  kCall,         // function, arguments...
  kFilter,       // input, arguments...
  kTest,         // input, arguments...
  kNamed,        // an argument: name=operand
  kSpread,       // an argument: *operand
  kSpreadNamed,  // an argument: **operand
  kNot,
  kNegative,
  kPositive,
  kAnd,
  kOr,
  kArithmetic,   // folded from the left
  kComparison,   // chained, as in a < b < c
  kConditional,  // condition, value, and perhaps an alternative
};

struct Expression {
  ExpressionKind kind = ExpressionKind::kLiteral;
  int line = 0;
  Value literal;
  std::string_view name;
  Symbol symbol = 0;
  std::vector<const Expression*> operands;
  // One between each two operands.
  std::vector<Operator> operators;
};

struct Statement;
using Block = std::vector<const Statement*>;

struct Branch {
  const Expression* condition = nullptr;
  Block body;
};

struct Parameter {
  std::string_view name;
  Symbol symbol = 0;
  const Expression* fallback = nullptr;
};

struct Signature {
  std::vector<Parameter> parameters;
  // A macro takes surplus arguments only if its body reads them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

enum class StatementKind : uint8_t {
  kOutput,   // value
  kIf,       // branches, otherwise
  kFor,      // target, value, perhaps a condition, body, otherwise
  kSet,      // target, value
  kCapture,  // body and the filters in value; assigned to target if there is one, and otherwise printed
  kScope,    // assignments, body
  kMacro,    // target, signature, body
  kCall,     // value, and the caller's signature and body
  kBreak,
  kContinue,
};

struct Statement {
  StatementKind kind = StatementKind::kOutput;
  int line = 0;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  const Expression* condition = nullptr;
  Block body;
  std::vector<Branch> branches;
  Block assignments;
  Block otherwise;
  Signature signature;
  bool recursive = false;
};

// A parsed template. Nodes point to one another and into the tokens, so it is never copied.
struct Program {
  Program() = default;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  std::vector<Token> tokens;
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::unordered_map<std::string_view, Symbol> symbols;
  Block body;
};

}  // namespace estafet::jinja
