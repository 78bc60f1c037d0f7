#pragma once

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

}  // namespace estafet::jinja
