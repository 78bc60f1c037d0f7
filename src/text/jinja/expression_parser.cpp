#include "text/jinja/expression_parser.h"

#include "text/jinja/strings.h"

namespace estafet::jinja {
namespace {

using Kind = ExpressionKind;

struct OperatorSpelling {
  std::string_view word;
  Operator operation;
  // Higher levels bind more tightly.
  int level;
};

constexpr int kComparisonLevel = 0;
constexpr int kPowerLevel = 4;
constexpr OperatorSpelling kSpellings[] = {
    {"==", Operator::kEqual, 0},      {"!=", Operator::kNotEqual, 0},    {"<", Operator::kLess, 0},
    {"<=", Operator::kLessEqual, 0},  {">", Operator::kGreater, 0},      {">=", Operator::kGreaterEqual, 0},
    {"in", Operator::kIn, 0},         {"+", Operator::kAdd, 1},          {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2}, {"*", Operator::kMultiply, 3},     {"/", Operator::kDivide, 3},
    {"%", Operator::kModulo, 3},      {"//", Operator::kFloorDivide, 3}, {"**", Operator::kPower, 4},
};

std::optional<Value> constant_named(std::string_view name) {
  if (name == "true" || name == "True") return Value::boolean(true);
  if (name == "false" || name == "False") return Value::boolean(false);
  if (name == "none" || name == "None") return Value::none();
  return std::nullopt;
}

Value number_in(const Token& token) {
  constexpr int kBases[] = {2, 8, 16};
  const std::string_view text = token.text;
  if (const size_t prefix = std::string_view("bBoOxX").find(token.text[1]); prefix != std::string_view::npos) {
    if (const auto number = to_number<int64_t>(text.substr(2), kBases[prefix / 2])) return Value::integer(*number);
  } else if (text.find_first_of(".eE") != std::string_view::npos) {
    if (const auto number = to_number<double>(text)) return Value::real(*number);
  } else if (const auto number = to_number<int64_t>(text)) {
    return Value::integer(*number);
  }
  fail_syntax(token.line, "a number is malformed or past 64 bits");
}

}  // namespace

ExpressionParser::ExpressionParser(Program& program, TokenCursor& cursor) : program_(program), cursor_(cursor) {
  for (const std::string_view name : kImplicitNames) program.symbols.emplace(name, program.symbols.size());
}

Expression* ExpressionParser::node(Kind kind, std::initializer_list<const Expression*> operands) {
  Expression& expression = program_.expressions.emplace_back();
  expression.kind = kind;
  expression.line = cursor_.line();
  expression.operands = operands;
  return &expression;
}

const Expression* ExpressionParser::literal(const Value& value) {
  Expression* expression = node(Kind::kLiteral);
  expression->literal = value;
  return expression;
}

const Expression* ExpressionParser::parse(bool conditional) {
  const TokenCursor::Nested nested(cursor_);
  const Expression* value = parse_logical(Kind::kOr);
  while (conditional && cursor_.skip("if")) {
    Expression* choice = node(Kind::kConditional, {parse_logical(Kind::kOr), value});
    if (cursor_.skip("else")) choice->operands.push_back(parse());
    value = choice;
  }
  return value;
}

const Expression* ExpressionParser::parse_tuple(bool conditional) {
  const Expression* first = parse(conditional);
  if (!cursor_.at(",")) return first;
  Expression* tuple = node(Kind::kTuple, {first});
  while (cursor_.skip(",") && !cursor_.at(")") && !cursor_.at(TokenKind::kTagEnd) &&
         !cursor_.at(TokenKind::kOutputEnd)) {
    tuple->operands.push_back(parse(conditional));
  }
  return tuple;
}

const Expression* ExpressionParser::parse_logical(Kind kind) {
  const std::string_view word = kind == Kind::kOr ? "or" : "and";
  const auto parse_operand = [&] { return kind == Kind::kOr ? parse_logical(Kind::kAnd) : parse_not(); };
  const Expression* first = parse_operand();
  if (!cursor_.at(word)) return first;
  Expression* chain = node(kind, {first});
  while (cursor_.skip(word)) chain->operands.push_back(parse_operand());
  return chain;
}

const Expression* ExpressionParser::parse_not() {
  if (!cursor_.skip("not")) return parse_binary(kComparisonLevel);
  const TokenCursor::Nested nested(cursor_);
  return node(Kind::kNot, {parse_not()});
}

std::optional<Operator> ExpressionParser::take_operator(int level) {
  if (level == kComparisonLevel && cursor_.at("in", 1) && cursor_.skip("not")) {
    cursor_.next();
    return Operator::kNotIn;
  }
  for (const OperatorSpelling& spelling : kSpellings) {
    if (spelling.level == level && cursor_.skip(spelling.word)) return spelling.operation;
  }
  return std::nullopt;
}

// A run of operators is one flat node, so a long sum does not make a deep tree.
const Expression* ExpressionParser::parse_binary(int level) {
  if (level > kPowerLevel) return parse_filters_and_tests(parse_unary());
  const Expression* first = parse_binary(level + 1);
  auto operation = take_operator(level);
  if (!operation) return first;
  Expression* chain = node(level == kComparisonLevel ? Kind::kComparison : Kind::kArithmetic, {first});
  for (; operation; operation = take_operator(level)) {
    chain->operators.push_back(*operation);
    chain->operands.push_back(parse_binary(level + 1));
  }
  return chain;
}

const Expression* ExpressionParser::parse_unary() {
  if (!cursor_.at("-") && !cursor_.at("+")) return parse_postfix(parse_primary());
  const TokenCursor::Nested nested(cursor_);
  const Kind kind = cursor_.next().text == "-" ? Kind::kNegative : Kind::kPositive;
  return node(kind, {parse_unary()});
}

const Expression* ExpressionParser::parse_primary() {
  if (cursor_.at(TokenKind::kName)) return parse_name();
  if (cursor_.at(TokenKind::kString)) return parse_strings();
  if (cursor_.at(TokenKind::kNumber)) return literal(number_in(cursor_.next()));
  if (cursor_.skip("[")) return parse_display(Kind::kList, "]");
  if (cursor_.skip("{")) return parse_display(Kind::kDict, "}");
  if (!cursor_.skip("(")) cursor_.fail_expected("an expression");
  const Expression* inner = cursor_.at(")") ? node(Kind::kTuple) : parse_tuple();
  cursor_.expect(")");
  return inner;
}

const Expression* ExpressionParser::parse_name() {
  if (const auto constant = constant_named(cursor_.peek().text)) {
    cursor_.next();
    return literal(*constant);
  }
  const Expression* variable = parse_variable();
  if (variable->symbol < uses_.size()) ++uses_[variable->symbol];
  return variable;
}

const Expression* ExpressionParser::parse_variable() {
  if (constant_named(cursor_.peek().text)) cursor_.fail_expected("a variable's name");
  Expression* variable = node(Kind::kVariable);
  variable->name = cursor_.expect_name();
  variable->symbol = program_.symbols.emplace(variable->name, program_.symbols.size()).first->second;
  return variable;
}

const Expression* ExpressionParser::parse_strings() {
  const Expression* first = literal(Value::string(cursor_.next().text));
  if (!cursor_.at(TokenKind::kString)) return first;
  Expression* chain = node(Kind::kArithmetic, {first});
  while (cursor_.at(TokenKind::kString)) {
    chain->operators.push_back(Operator::kConcatenate);
    chain->operands.push_back(literal(Value::string(cursor_.next().text)));
  }
  return chain;
}

const Expression* ExpressionParser::parse_display(Kind kind, std::string_view closing) {
  Expression* display = node(kind);
  while (!cursor_.at(closing)) {
    display->operands.push_back(parse());
    if (kind == Kind::kDict) {
      cursor_.expect(":");
      display->operands.push_back(parse());
    }
    if (!cursor_.skip(",")) break;
  }
  cursor_.expect(closing);
  return display;
}

const Expression* ExpressionParser::parse_postfix(const Expression* owner) {
  while (true) {
    if (cursor_.skip("[")) {
      owner = parse_subscript(owner);
      cursor_.expect("]");
    } else if (cursor_.at("(")) {
      owner = parse_arguments(node(Kind::kCall, {owner}));
    } else if (!cursor_.skip(".")) {
      return owner;
    } else if (cursor_.at(TokenKind::kNumber)) {
      owner = node(Kind::kItem, {owner, literal(number_in(cursor_.next()))});
    } else {
      Expression* attribute = node(Kind::kAttribute, {owner});
      attribute->name = cursor_.expect_name();
      owner = attribute;
    }
  }
}

const Expression* ExpressionParser::parse_subscript(const Expression* owner) {
  const auto parse_bound = [this] { return cursor_.at(":") || cursor_.at("]") ? literal(Value::none()) : parse(); };
  const Expression* start = cursor_.at(":") ? parse_bound() : parse();
  if (!cursor_.skip(":")) return node(Kind::kItem, {owner, start});
  const Expression* stop = parse_bound();
  if (!cursor_.at("]")) cursor_.expect(":");
  return node(Kind::kSlice, {owner, start, stop, parse_bound()});
}

const Expression* ExpressionParser::parse_filters_and_tests(const Expression* input) {
  while (true) {
    if (cursor_.skip("|")) {
      input = parse_filter(input);
    } else if (cursor_.skip("is")) {
      input = cursor_.skip("not") ? node(Kind::kNot, {parse_test(input)}) : parse_test(input);
    } else if (cursor_.at("(")) {
      input = parse_arguments(node(Kind::kCall, {input}));
    } else {
      return input;
    }
  }
}

const Expression* ExpressionParser::parse_filter(const Expression* input) {
  Expression* filter = node(Kind::kFilter, {input});
  filter->name = cursor_.expect_name();
  return cursor_.at("(") ? parse_arguments(filter) : filter;
}

const Expression* ExpressionParser::parse_block_filters(bool bare) {
  const Expression* input = node(Kind::kCaptured);
  if (bare) input = parse_filter(input);
  while (cursor_.skip("|")) input = parse_filter(input);
  return input;
}

const Expression* ExpressionParser::parse_test(const Expression* input) {
  Expression* test = node(Kind::kTest, {input});
  test->name = cursor_.expect_name();
  if (cursor_.at("(")) return parse_arguments(test);
  const bool at_name = cursor_.at(TokenKind::kName) && !cursor_.at("else") && !cursor_.at("or") && !cursor_.at("and");
  if (at_name || cursor_.at(TokenKind::kString) || cursor_.at(TokenKind::kNumber) || cursor_.at("[") ||
      cursor_.at("{")) {
    test->operands.push_back(parse_postfix(parse_primary()));
  }
  return test;
}

const Expression* ExpressionParser::parse_arguments(Expression* call) {
  cursor_.expect("(");
  while (!cursor_.at(")")) {
    if (cursor_.at("*") || cursor_.at("**")) {
      const Kind kind = cursor_.next().text == "*" ? Kind::kSpread : Kind::kSpreadNamed;
      call->operands.push_back(node(kind, {parse()}));
    } else if (cursor_.at("=", 1)) {
      Expression* named = node(Kind::kNamed);
      named->name = cursor_.expect_name();
      cursor_.next();
      named->operands.push_back(parse());
      call->operands.push_back(named);
    } else {
      call->operands.push_back(parse());
    }
    if (!cursor_.skip(",")) break;
  }
  cursor_.expect(")");
  return call;
}

const Expression* ExpressionParser::parse_target() {
  const TokenCursor::Nested nested(cursor_);
  const Expression* first = parse_single_target();
  if (!cursor_.at(",")) return first;
  Expression* tuple = node(Kind::kTuple, {first});
  while (cursor_.skip(",") && !cursor_.at(")")) tuple->operands.push_back(parse_single_target());
  return tuple;
}

const Expression* ExpressionParser::parse_single_target() {
  if (cursor_.skip("(")) {
    const Expression* inner = parse_target();
    cursor_.expect(")");
    return inner;
  }
  const Expression* variable = parse_variable();
  if (!cursor_.skip(".")) return variable;
  Expression* attribute = node(Kind::kAttribute, {variable});
  attribute->name = cursor_.expect_name();
  return attribute;
}

}  // namespace estafet::jinja
