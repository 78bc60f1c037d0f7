#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/object.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/program.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/syntax.h"

namespace estafet::jinja {
namespace {

// The `loop` variable. As in Jinja, a loop's condition is tested as late as possible, so it sees what the body did.
class Loop final : public Object {
 public:
  using Condition = std::function<bool(const Value& item)>;

  // `condition` may be empty, and `recurse` is empty unless the loop is recursive.
  Loop(Sandbox& sandbox, const Items& source, int depth, Condition condition, Function::Body recurse);

  // Moves to the next item, if there is one.
  std::optional<Value> advance();

  std::string_view type_name() const override { return "LoopContext"; }
  std::optional<Value> attribute(Sandbox& sandbox, std::string_view name) override;
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  std::optional<Value> item_at(size_t index);
  int64_t length();
  Value cycle(const Arguments& arguments) const;
  Value changed(const Arguments& arguments);

  Sandbox& sandbox_;
  Items source_;
  int depth_;
  Condition condition_;
  Function::Body recurse_;
  // Of the first `tested_` items of the source, those that met the condition.
  std::vector<Value> accepted_;
  size_t tested_ = 0;
  // Counted from one.
  size_t turn_ = 0;
  Value last_changed_;
};

Loop::Loop(Sandbox& sandbox, const Items& source, int depth, Condition condition, Function::Body recurse)
    : sandbox_(sandbox),
      source_(source),
      depth_(depth),
      condition_(std::move(condition)),
      recurse_(std::move(recurse)) {}

std::optional<Value> Loop::item_at(size_t index) {
  if (!condition_) return index < source_.size() ? std::optional(source_[index]) : std::nullopt;
  while (accepted_.size() <= index && tested_ < source_.size()) {
    const Value item = source_[tested_++];
    if (condition_(item)) sandbox_.push(accepted_, item);
  }
  return index < accepted_.size() ? std::optional(accepted_[index]) : std::nullopt;
}

int64_t Loop::length() {
  if (!condition_) return std::ssize(source_);
  item_at(source_.size());
  return std::ssize(accepted_);
}

std::optional<Value> Loop::advance() {
  const auto item = item_at(turn_);
  if (item) ++turn_;
  return item;
}

std::optional<Value> Loop::attribute(Sandbox& sandbox, std::string_view name) {
  const auto index = static_cast<int64_t>(turn_);
  if (name == "index0") return Value::integer(index - 1);
  if (name == "index") return Value::integer(index);
  if (name == "first") return Value::boolean(index == 1);
  if (name == "last") return Value::boolean(!item_at(turn_));
  if (name == "length") return Value::integer(length());
  if (name == "revindex0") return Value::integer(length() - index);
  if (name == "revindex") return Value::integer(length() - index + 1);
  if (name == "previtem") return index > 1 ? item_at(turn_ - 2) : std::nullopt;
  if (name == "nextitem") return item_at(turn_);
  if (name == "depth0") return Value::integer(depth_);
  if (name == "depth") return Value::integer(depth_ + 1);
  if (name == "cycle") return make_function(sandbox, [this](const Arguments& given) { return cycle(given); });
  if (name == "changed") return make_function(sandbox, [this](const Arguments& given) { return changed(given); });
  return std::nullopt;
}

Value Loop::cycle(const Arguments& arguments) const {
  if (arguments.positional.empty()) fail(ErrorKind::kInvalid, "loop.cycle needs at least one item");
  return arguments.positional[(turn_ - 1) % arguments.positional.size()];
}

Value Loop::changed(const Arguments& arguments) {
  const Value current = sandbox_.tuple(arguments.positional);
  return Value::boolean(!equal(sandbox_, std::exchange(last_changed_, current), current));
}

Value Loop::call(const Arguments& arguments) {
  if (!recurse_) fail(ErrorKind::kInvalid, "only a loop that is marked 'recursive' can be called");
  return recurse_(arguments);
}

enum class Flow : uint8_t { kNext, kBreak, kContinue };

// Runs the statements of one render.
class Renderer {
 public:
  explicit Renderer(const Program& program) : program_(program), evaluator_(sandbox_, program) {}

  MarkedText render(std::span<const Variable> variables, std::span<const std::string_view> trusted) && {
    try {
      for (const std::string_view text : trusted) sandbox_.trust(text);
      for (const Token& token : program_.tokens) {
        if (token.kind == TokenKind::kText || token.kind == TokenKind::kString) sandbox_.trust(token.text);
      }
      for (const auto& [name, value] : variables) {
        const auto symbol = program_.symbols.find(name);
        if (symbol != program_.symbols.end()) evaluator_.bind(symbol->second, from_json(sandbox_, *value), nullptr);
      }
      run_block(program_.body, nullptr);
    } catch (const Error& error) {
      fail(error.kind(), "line {}: {}", evaluator_.line(), error.what());
    }
    return std::move(output_);
  }

 private:
  Scope* new_scope(const Scope* parent) { return sandbox_.make<Scope>(parent); }
  void print(const Value& value) { sandbox_.append(output_, to_text(sandbox_, value)); }

  // Takes back what was printed since the output had `size` bytes.
  Value take_output(size_t size) {
    const Value text =
        sandbox_.string(MarkedText{output_.text.substr(size), ranges_in(output_.trusted, {size, output_.text.size()})});
    output_.shorten(size);
    return text;
  }

  Flow run_block(const Block& block, Scope* scope) {
    for (const Statement* statement : block) {
      const Sandbox::Level level(sandbox_);
      evaluator_.set_line(statement->line);
      if (const Flow flow = run(*statement, scope); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow run(const Statement& statement, Scope* scope) {
    switch (statement.kind) {
      case StatementKind::kOutput:
        print(evaluator_.evaluate(*statement.value, scope));
        break;
      case StatementKind::kSet:
        evaluator_.assign(*statement.target, evaluator_.evaluate(*statement.value, scope), scope);
        break;
      case StatementKind::kMacro:
        evaluator_.assign(*statement.target, make_macro(statement, scope), scope);
        break;
      case StatementKind::kCall:
        run_call(statement, scope);
        break;
      case StatementKind::kIf:
        return run_block(choose_branch(statement, scope), scope);
      case StatementKind::kFor:
        return run_loop(statement, evaluator_.evaluate(*statement.value, scope), scope, 0);
      case StatementKind::kCapture:
        return run_capture(statement, scope);
      case StatementKind::kScope:
        return run_scope(statement, scope);
      case StatementKind::kBreak:
        return Flow::kBreak;
      case StatementKind::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  const Block& choose_branch(const Statement& choice, const Scope* scope) {
    for (const Branch& branch : choice.branches) {
      if (evaluator_.evaluate(*branch.condition, scope).truthy()) return branch.body;
    }
    return choice.otherwise;
  }

  Loop* make_loop(const Statement& statement, const Value& source, const Scope* scope, int depth) {
    Loop::Condition condition;
    if (statement.condition != nullptr) {
      condition = [this, &statement, trial = new_scope(scope)](const Value& item) {
        evaluator_.assign(*statement.target, item, trial);
        return evaluator_.evaluate(*statement.condition, trial).truthy();
      };
    }
    Function::Body recurse;
    if (statement.recursive) {
      recurse = [this, &statement, scope, depth](const Arguments& arguments) {
        const size_t start = output_.text.size();
        run_loop(statement, arguments.only("iterable"), scope, depth + 1);
        return take_output(start);
      };
    }
    return sandbox_.make<Loop>(sandbox_, iterate(sandbox_, source), depth, std::move(condition), std::move(recurse));
  }

  Flow run_loop(const Statement& statement, const Value& source, const Scope* scope, int depth) {
    Loop* loop = make_loop(statement, source, scope, depth);
    Scope* inner = new_scope(scope);
    // Jinja runs the else block unless some turn reached the end of the body.
    bool finished_a_turn = false;
    while (const std::optional<Value> item = loop->advance()) {
      evaluator_.set_line(statement.line);
      evaluator_.bind(kLoopSymbol, Value::object(loop), inner);
      evaluator_.assign(*statement.target, *item, inner);
      const Flow flow = run_block(statement.body, inner);
      inner->clear(sandbox_);
      if (flow == Flow::kBreak) break;
      finished_a_turn = finished_a_turn || flow == Flow::kNext;
    }
    return finished_a_turn ? Flow::kNext : run_block(statement.otherwise, inner);
  }

  Flow run_capture(const Statement& capture, Scope* scope) {
    const size_t start = output_.text.size();
    Scope* inner = new_scope(scope);
    const Flow flow = run_block(capture.body, inner);
    const Value text = take_output(start);
    if (flow != Flow::kNext) return flow;
    evaluator_.set_line(capture.line);
    const Value value = evaluator_.evaluate_filters(*capture.value, text, inner);
    if (capture.target != nullptr) {
      evaluator_.assign(*capture.target, value, scope);
    } else {
      print(value);
    }
    return flow;
  }

  Flow run_scope(const Statement& statement, const Scope* scope) {
    Scope* inner = new_scope(scope);
    for (const Statement* assignment : statement.assignments) {
      evaluator_.assign(*assignment->target, evaluator_.evaluate(*assignment->value, scope), inner);
    }
    return run_block(statement.body, inner);
  }

  void run_call(const Statement& statement, const Scope* scope) {
    const Value macro = evaluator_.evaluate(*statement.value->operands[0], scope);
    Arguments arguments = evaluator_.evaluate_arguments(*statement.value, scope);
    arguments.named.push_back({Value::string(kImplicitNames[kCallerSymbol]), make_macro(statement, scope)});
    print(call(macro, arguments));
  }

  Value make_macro(const Statement& macro, const Scope* closure) {
    return make_function(sandbox_, [this, &macro, closure](const Arguments& arguments) {
      const size_t start = output_.text.size();
      run_block(macro.body, bind_parameters(macro.signature, arguments, closure));
      return take_output(start);
    });
  }

  std::optional<Value> take_named(std::vector<Member>& named, std::string_view name) {
    sandbox_.step(named.size() * (1 + name.size() / kBytesPerStep));
    const auto found = std::ranges::find(named, name, [](const Member& member) { return member.key.as_string(); });
    if (found == named.end()) return std::nullopt;
    const Value value = found->value;
    named.erase(found);
    return value;
  }

  Scope* bind_parameters(const Signature& signature, const Arguments& arguments, const Scope* closure) {
    Scope* scope = new_scope(closure);
    std::span<const Value> positional = arguments.positional;
    std::vector<Member> named = arguments.named;
    for (const Parameter& parameter : signature.parameters) {
      std::optional<Value> value = positional.empty() ? take_named(named, parameter.name) : positional.front();
      if (!positional.empty()) positional = positional.subspan(1);
      if (!value && parameter.fallback != nullptr) value = evaluator_.evaluate(*parameter.fallback, scope);
      evaluator_.bind(parameter.symbol, value.value_or(Value::undefined(parameter.name)), scope);
    }
    if (const auto caller = take_named(named, kImplicitNames[kCallerSymbol])) {
      evaluator_.bind(kCallerSymbol, *caller, scope);
    }
    if (signature.takes_varargs) {
      evaluator_.bind(kVarargsSymbol, sandbox_.tuple(positional), scope);
    } else if (!positional.empty()) {
      fail(ErrorKind::kInvalid, "the macro takes at most {} arguments", signature.parameters.size());
    }
    if (signature.takes_kwargs) {
      evaluator_.bind(kKwargsSymbol, sandbox_.dict(named), scope);
    } else if (!named.empty()) {
      fail(ErrorKind::kInvalid, "the macro takes no argument '{:.100}'", named.front().key.as_string());
    }
    return scope;
  }

  const Program& program_;
  Sandbox sandbox_;
  Evaluator evaluator_;
  MarkedText output_;
};

}  // namespace

MarkedText render_program(const Program& program, std::span<const Variable> variables,
                          std::span<const std::string_view> trusted) {
  return Renderer(program).render(variables, trusted);
}

}  // namespace estafet::jinja
