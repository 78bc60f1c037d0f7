#include "text/jinja/evaluator.h"

#include <utility>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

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

Evaluator::Evaluator(Sandbox& sandbox, const Program& program) : sandbox_(sandbox), top_level_(program.symbols.size()) {
  for (const auto& [name, symbol] : program.symbols) top_level_[symbol] = find_global(sandbox, name);
}

Value Evaluator::evaluate(const Expression& expression, const Scope* scope) {
  const Sandbox::Level level(sandbox_);
  const int outer_line = std::exchange(line_, expression.line);
  const Value value = dispatch(expression, scope);
  line_ = outer_line;
  return value;
}

Value Evaluator::dispatch(const Expression& expression, const Scope* scope) {
  using enum ExpressionKind;
  switch (expression.kind) {
    case kVariable:
      return look_up(expression, scope);
    case kList:
    case kTuple:
      return evaluate_sequence(expression, scope);
    case kDict:
      return evaluate_dict(expression, scope);
    case kAttribute:
    case kItem:
    case kSlice:
      return evaluate_access(expression, scope);
    case kCall:
    case kFilter:
    case kTest:
      return evaluate_application(expression, scope);
    case kNamed:
    case kSpread:
    case kSpreadNamed:
      return evaluate(*expression.operands[0], scope);
    case kNot:
    case kNegative:
    case kPositive:
      return evaluate_unary(expression, scope);
    case kAnd:
    case kOr:
      return evaluate_logical(expression, scope);
    case kArithmetic:
    case kComparison:
      return evaluate_operators(expression, scope);
    case kConditional:
      return evaluate_conditional(expression, scope);
    case kLiteral:
    case kCaptured:
      break;
  }
  return expression.literal;
}

Value Evaluator::look_up(const Expression& variable, const Scope* scope) {
  if (const Value* local = scope != nullptr ? scope->find(sandbox_, variable.symbol) : nullptr) return *local;
  const std::optional<Value>& global = top_level_[variable.symbol];
  return global ? *global : Value::undefined(variable.name);
}

Value Evaluator::evaluate_sequence(const Expression& display, const Scope* scope) {
  std::vector<Value> items;
  items.reserve(display.operands.size());
  for (const Expression* operand : display.operands) items.push_back(evaluate(*operand, scope));
  return display.kind == ExpressionKind::kTuple ? sandbox_.tuple(items) : sandbox_.list(items);
}

Value Evaluator::evaluate_dict(const Expression& display, const Scope* scope) {
  std::vector<Member> members;
  for (size_t index = 0; index < display.operands.size(); index += 2) {
    const Value key = evaluate(*display.operands[index], scope);
    set_member(sandbox_, members, key, evaluate(*display.operands[index + 1], scope));
  }
  return sandbox_.dict(members);
}

Value Evaluator::evaluate_access(const Expression& access, const Scope* scope) {
  const Value owner = evaluate(*access.operands[0], scope);
  if (access.kind == ExpressionKind::kAttribute) return get_attribute(sandbox_, owner, access.name);
  const Value key = evaluate(*access.operands[1], scope);
  if (access.kind == ExpressionKind::kItem) return get_item(sandbox_, owner, key);
  const Value stop = evaluate(*access.operands[2], scope);
  return get_slice(sandbox_, owner, key, stop, evaluate(*access.operands[3], scope));
}

Value Evaluator::evaluate_application(const Expression& application, const Scope* scope) {
  const Value subject = evaluate(*application.operands[0], scope);
  const Arguments arguments = evaluate_arguments(application, scope);
  if (application.kind == ExpressionKind::kCall) return call(subject, arguments);
  if (application.kind == ExpressionKind::kFilter) return apply_filter(sandbox_, application.name, subject, arguments);
  return Value::boolean(apply_test(sandbox_, application.name, subject, arguments));
}

Value Evaluator::evaluate_filters(const Expression& filters, const Value& text, const Scope* scope) {
  if (filters.kind == ExpressionKind::kCaptured) return text;
  const Sandbox::Level level(sandbox_);
  const Value input = evaluate_filters(*filters.operands[0], text, scope);
  return apply_filter(sandbox_, filters.name, input, evaluate_arguments(filters, scope));
}

Arguments Evaluator::evaluate_arguments(const Expression& call, const Scope* scope) {
  Arguments arguments;
  for (const Expression* argument : std::span(call.operands).subspan(1)) {
    add_argument(arguments, *argument, evaluate(*argument, scope));
  }
  return arguments;
}

void Evaluator::add_argument(Arguments& arguments, const Expression& argument, const Value& value) {
  if (argument.kind == ExpressionKind::kNamed) {
    arguments.named.push_back({Value::string(argument.name), value});
  } else if (argument.kind == ExpressionKind::kSpread) {
    for (const Value item : iterate(sandbox_, value)) sandbox_.push(arguments.positional, item);
  } else if (argument.kind == ExpressionKind::kSpreadNamed) {
    sandbox_.use_memory(value.as_dict().size_bytes());
    for (const auto& [key, item] : value.as_dict()) arguments.named.push_back({Value::string(key.as_string()), item});
  } else {
    arguments.positional.push_back(value);
  }
}

Value Evaluator::evaluate_unary(const Expression& unary, const Scope* scope) {
  const Value operand = evaluate(*unary.operands[0], scope);
  if (unary.kind == ExpressionKind::kNot) return Value::boolean(!operand.truthy());
  return unary.kind == ExpressionKind::kNegative ? negate(operand) : negate(negate(operand));
}

Value Evaluator::evaluate_logical(const Expression& chain, const Scope* scope) {
  Value value;
  for (const Expression* operand : chain.operands) {
    value = evaluate(*operand, scope);
    if (value.truthy() == (chain.kind == ExpressionKind::kOr)) break;
  }
  return value;
}

Value Evaluator::evaluate_operators(const Expression& chain, const Scope* scope) {
  const bool compares = chain.kind == ExpressionKind::kComparison;
  Value left = evaluate(*chain.operands[0], scope);
  Value result;
  for (size_t index = 0; index < chain.operators.size(); ++index) {
    const Value right = evaluate(*chain.operands[index + 1], scope);
    result = apply_operator(sandbox_, chain.operators[index], left, right);
    if (compares && !result.truthy()) break;
    left = compares ? right : result;
  }
  return result;
}

Value Evaluator::evaluate_conditional(const Expression& choice, const Scope* scope) {
  const size_t taken = evaluate(*choice.operands[0], scope).truthy() ? 1 : 2;
  return taken < choice.operands.size() ? evaluate(*choice.operands[taken], scope) : Value();
}

void Evaluator::bind(Symbol symbol, const Value& value, Scope* scope) {
  sandbox_.step();
  if (scope != nullptr) {
    scope->bind(sandbox_, symbol, value);
  } else {
    top_level_[symbol] = value;
  }
}

void Evaluator::assign(const Expression& target, const Value& value, Scope* scope) {
  if (target.kind == ExpressionKind::kVariable) return bind(target.symbol, value, scope);
  if (target.kind == ExpressionKind::kAttribute) {
    const Value owner = evaluate(*target.operands[0], scope);
    auto* space = object_as<Namespace>(owner);
    if (space == nullptr) owner.fail_expected("a namespace to assign to");
    return space->assign(sandbox_, Value::string(target.name), value);
  }
  const Sandbox::Level level(sandbox_);
  const Items items = iterate(sandbox_, value);
  if (items.size() != target.operands.size()) {
    fail(ErrorKind::kInvalid, "cannot unpack {} values into {} names", items.size(), target.operands.size());
  }
  for (size_t index = 0; index < items.size(); ++index) assign(*target.operands[index], items[index], scope);
}

}  // namespace estafet::jinja
