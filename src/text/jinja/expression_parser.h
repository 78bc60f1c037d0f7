#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <string_view>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace estafet::jinja {

// Parses what is inside a tag, with Jinja's precedence. The nodes belong to the Program.
class ExpressionParser {
 public:
  ExpressionParser(Program& program, TokenCursor& cursor);

  // Without `conditional`, it stops before an "if", as a loop's header needs.
  const Expression* parse(bool conditional = true);
  // One expression, or several with commas between them.
  const Expression* parse_tuple(bool conditional = true);
  // What is assigned to: a name, a namespace's attribute, or a tuple of targets.
  const Expression* parse_target();
  const Expression* parse_variable();
  // The filters of a block. With `bare`, the first has no "|" before it.
  const Expression* parse_block_filters(bool bare);
  const Expression* literal(const Value& value);

  // How often an implicit name has been read so far.
  size_t uses_of(Symbol implicit) const { return uses_.at(implicit); }

 private:
  Expression* node(ExpressionKind kind, std::initializer_list<const Expression*> operands = {});
  const Expression* parse_logical(ExpressionKind kind);
  const Expression* parse_not();
  std::optional<Operator> take_operator(int level);
  const Expression* parse_binary(int level);
  const Expression* parse_unary();
  const Expression* parse_primary();
  const Expression* parse_name();
  const Expression* parse_strings();
  const Expression* parse_display(ExpressionKind kind, std::string_view closing);
  const Expression* parse_postfix(const Expression* owner);
  const Expression* parse_subscript(const Expression* owner);
  const Expression* parse_filters_and_tests(const Expression* input);
  const Expression* parse_filter(const Expression* input);
  const Expression* parse_test(const Expression* input);
  const Expression* parse_arguments(Expression* call);
  const Expression* parse_single_target();

  Program& program_;
  TokenCursor& cursor_;
  std::array<size_t, std::size(kImplicitNames)> uses_{};
};

}  // namespace estafet::jinja
