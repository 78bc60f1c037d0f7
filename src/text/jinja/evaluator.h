#pragma once

#include <optional>
#include <vector>

#include "text/jinja/object.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

namespace estafet::jinja {

// The variables of one loop, macro call or block. It lives in the Sandbox, as a macro may outlast its definition.
class Scope {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}

  // Looks through the enclosing scopes too. Null if the name is bound in none.
  const Value* find(Sandbox& sandbox, Symbol symbol) const;
  void bind(Sandbox& sandbox, Symbol symbol, const Value& value);
  // Forgets the variables and keeps their memory, for a loop's next turn.
  void clear(Sandbox& sandbox);

 private:
  struct Binding {
    Symbol symbol;
    Value value;
    Binding* next;
  };

  Binding* find_here(Sandbox& sandbox, Symbol symbol) const;

  const Scope* parent_;
  Binding* bindings_ = nullptr;
  Binding* spare_ = nullptr;
};

// Evaluates the expressions of one render, and keeps its variables. A null scope is the template's top level.
class Evaluator {
 public:
  Evaluator(Sandbox& sandbox, const Program& program);

  Value evaluate(const Expression& expression, const Scope* scope);
  // The filters of a block, applied to its text.
  Value evaluate_filters(const Expression& filters, const Value& text, const Scope* scope);
  // The arguments of a call, a filter or a test.
  Arguments evaluate_arguments(const Expression& call, const Scope* scope);

  void bind(Symbol symbol, const Value& value, Scope* scope);
  void assign(const Expression& target, const Value& value, Scope* scope);

  // The line that is being worked on; after an Error, the line at fault.
  int line() const { return line_; }
  void set_line(int line) { line_ = line; }

 private:
  Value dispatch(const Expression& expression, const Scope* scope);
  Value look_up(const Expression& variable, const Scope* scope);
  Value evaluate_sequence(const Expression& display, const Scope* scope);
  Value evaluate_dict(const Expression& display, const Scope* scope);
  Value evaluate_access(const Expression& access, const Scope* scope);
  Value evaluate_application(const Expression& application, const Scope* scope);
  Value evaluate_unary(const Expression& unary, const Scope* scope);
  Value evaluate_logical(const Expression& chain, const Scope* scope);
  Value evaluate_operators(const Expression& chain, const Scope* scope);
  Value evaluate_conditional(const Expression& choice, const Scope* scope);
  void add_argument(Arguments& arguments, const Expression& argument, const Value& value);

  Sandbox& sandbox_;
  std::vector<std::optional<Value>> top_level_;
  int line_ = 1;
};

}  // namespace estafet::jinja
