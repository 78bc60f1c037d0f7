#include <algorithm>
#include <initializer_list>
#include <memory>
#include <utility>

#include "base/error.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/lexer.h"
#include "text/jinja/program.h"
#include "text/jinja/syntax.h"

namespace estafet::jinja {
namespace {

class StatementParser {
 public:
  explicit StatementParser(Program& program)
      : program_(program), cursor_(program.tokens), expressions_(program, cursor_) {}

  void run() {
    while (!cursor_.at(TokenKind::kEnd)) program_.body.push_back(parse_statement());
  }

 private:
  Statement* node(StatementKind kind) {
    Statement& statement = program_.statements.emplace_back();
    statement.kind = kind;
    statement.line = cursor_.line();
    return &statement;
  }

  const Statement* parse_statement() {
    if (cursor_.at(TokenKind::kTagStart)) {
      cursor_.next();
      const Statement* statement = parse_tag();
      cursor_.expect(TokenKind::kTagEnd, "'%}'");
      return statement;
    }
    Statement* output = node(StatementKind::kOutput);
    if (const Token& token = cursor_.next(); token.kind == TokenKind::kText) {
      output->value = expressions_.literal(Value::string(token.text));
    } else {
      output->value = expressions_.parse_tuple();
      cursor_.expect(TokenKind::kOutputEnd, "'}}'");
    }
    return output;
  }

  // From the end of the opening tag to the name of one of `closers`, which is left to be read.
  Block parse_block(std::initializer_list<std::string_view> closers) {
    const TokenCursor::Nested nested(cursor_);
    cursor_.skip(":");
    cursor_.expect(TokenKind::kTagEnd, "'%}'");
    const auto closes = [this](std::string_view closer) { return cursor_.at(closer, 1); };
    Block block;
    while (!cursor_.at(TokenKind::kTagStart) || std::ranges::none_of(closers, closes)) {
      if (cursor_.at(TokenKind::kEnd)) cursor_.expect(*closers.begin());
      block.push_back(parse_statement());
    }
    cursor_.next();
    return block;
  }

  Block parse_block_through(std::string_view closer) {
    Block block = parse_block({closer});
    cursor_.next();
    return block;
  }

  const Statement* parse_tag() {
    if (cursor_.skip("if")) return parse_if();
    if (cursor_.skip("for")) return parse_for();
    if (cursor_.skip("set")) return parse_set();
    if (cursor_.skip("macro")) return parse_macro();
    if (cursor_.skip("call")) return parse_call();
    if (cursor_.skip("filter")) return parse_filter();
    if (cursor_.skip("with")) return parse_with();
    if (cursor_.skip("generation")) return parse_generation();
    if (in_loop_ && cursor_.skip("break")) return node(StatementKind::kBreak);
    if (in_loop_ && cursor_.skip("continue")) return node(StatementKind::kContinue);
    fail_tag();
  }

  [[noreturn]] void fail_tag() {
    const int line = cursor_.line();
    fail_syntax(line, fmt::format("the tag '{}' is unknown or out of place", cursor_.expect_name()));
  }

  const Statement* parse_if() {
    Statement* choice = node(StatementKind::kIf);
    do {
      const Expression* condition = expressions_.parse_tuple(false);
      choice->branches.push_back({condition, parse_block({"endif", "elif", "else"})});
    } while (cursor_.skip("elif"));
    if (cursor_.next().text == "else") choice->otherwise = parse_block_through("endif");
    return choice;
  }

  const Statement* parse_for() {
    Statement* loop = node(StatementKind::kFor);
    loop->target = expressions_.parse_target();
    cursor_.expect("in");
    loop->value = expressions_.parse_tuple(false);
    if (cursor_.skip("if")) loop->condition = expressions_.parse();
    loop->recursive = cursor_.skip("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    loop->body = parse_block({"endfor", "else"});
    in_loop_ = was_in_loop;
    if (cursor_.next().text == "else") loop->otherwise = parse_block_through("endfor");
    return loop;
  }

  const Statement* parse_set() {
    Statement* assignment = node(StatementKind::kSet);
    assignment->target = expressions_.parse_target();
    if (cursor_.skip("=")) {
      assignment->value = expressions_.parse_tuple();
    } else {
      assignment->kind = StatementKind::kCapture;
      assignment->value = expressions_.parse_block_filters(false);
      assignment->body = parse_block_through("endset");
    }
    return assignment;
  }

  const Statement* parse_filter() {
    Statement* capture = node(StatementKind::kCapture);
    capture->value = expressions_.parse_block_filters(true);
    capture->body = parse_block_through("endfilter");
    return capture;
  }

  const Statement* parse_with() {
    Statement* scope = node(StatementKind::kScope);
    while (!cursor_.at(TokenKind::kTagEnd)) {
      if (!scope->assignments.empty()) cursor_.expect(",");
      Statement* assignment = node(StatementKind::kSet);
      assignment->target = expressions_.parse_target();
      cursor_.expect("=");
      assignment->value = expressions_.parse();
      scope->assignments.push_back(assignment);
    }
    scope->body = parse_block_through("endwith");
    return scope;
  }

  // It marks the assistant's text for training, and prints its body unchanged.
  const Statement* parse_generation() {
    Statement* scope = node(StatementKind::kScope);
    parse_function_body(*scope, "endgeneration");
    return scope;
  }

  const Statement* parse_macro() {
    Statement* macro = node(StatementKind::kMacro);
    macro->target = expressions_.parse_variable();
    parse_parameters(macro->signature);
    parse_function_body(*macro, "endmacro");
    return macro;
  }

  const Statement* parse_call() {
    Statement* call = node(StatementKind::kCall);
    if (cursor_.at("(")) parse_parameters(call->signature);
    call->value = expressions_.parse();
    if (call->value->kind != ExpressionKind::kCall) fail_syntax(call->line, "'call' needs a macro and its arguments");
    parse_function_body(*call, "endcall");
    return call;
  }

  void parse_parameters(Signature& signature) {
    cursor_.expect("(");
    while (!cursor_.at(")")) {
      const Expression* name = expressions_.parse_variable();
      signature.parameters.push_back({name->name, name->symbol, cursor_.skip("=") ? expressions_.parse() : nullptr});
      if (!cursor_.skip(",")) break;
    }
    cursor_.expect(")");
  }

  void parse_function_body(Statement& function, std::string_view closer) {
    const size_t varargs_before = expressions_.uses_of(kVarargsSymbol);
    const size_t kwargs_before = expressions_.uses_of(kKwargsSymbol);
    const bool was_in_loop = std::exchange(in_loop_, false);
    function.body = parse_block_through(closer);
    in_loop_ = was_in_loop;
    function.signature.takes_varargs = expressions_.uses_of(kVarargsSymbol) > varargs_before;
    function.signature.takes_kwargs = expressions_.uses_of(kKwargsSymbol) > kwargs_before;
  }

  Program& program_;
  TokenCursor cursor_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

std::shared_ptr<const Program> parse_program(std::string_view source) {
  if (source.size() > kMaxTemplateBytes) {
    fail(ErrorKind::kTooLarge, "it is longer than the limit of {} KiB", kMaxTemplateBytes >> 10U);
  }
  auto program = std::make_shared<Program>();
  program->tokens = tokenize(source);
  StatementParser(*program).run();
  return program;
}

}  // namespace estafet::jinja
