#include "text/jinja/scope.h"

#include <utility>

namespace estafet::jinja {

Scope::Binding* Scope::find_here(Sandbox& sandbox, Symbol symbol) const {
  constexpr size_t kBindingsPerStep = 8;
  Binding* binding = bindings_;
  size_t passed = 0;
  for (; binding != nullptr && binding->symbol != symbol; binding = binding->next) ++passed;
  sandbox.step(passed / kBindingsPerStep);
  return binding;
}

const Value* Scope::find(Sandbox& sandbox, Symbol symbol) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    if (const Binding* binding = scope->find_here(sandbox, symbol)) return &binding->value;
    if (scope->parent_ != nullptr) sandbox.step();
  }
  return nullptr;
}

void Scope::bind(Sandbox& sandbox, Symbol symbol, const Value& value) {
  Binding* binding = find_here(sandbox, symbol);
  if (binding == nullptr) {
    binding = spare_ != nullptr ? std::exchange(spare_, spare_->next) : sandbox.make<Binding>();
    binding->symbol = symbol;
    binding->next = std::exchange(bindings_, binding);
  }
  binding->value = value;
}

void Scope::clear(Sandbox& sandbox) {
  sandbox.step();
  while (bindings_ != nullptr) {
    Binding* binding = std::exchange(bindings_, bindings_->next);
    binding->next = std::exchange(spare_, binding);
  }
}

}  // namespace estafet::jinja
