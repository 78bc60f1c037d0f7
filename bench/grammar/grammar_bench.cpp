// What grammars cost to compile and at each token, in processor time. Usage: grammar_bench tokenizer.json

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <numeric>

#include "grammar/answer.h"
#include "grammar/compiler.h"

namespace estafet::grammar {
namespace {

template <typename Work>
double milliseconds_for(const Work& work) {
  const std::clock_t start = std::clock();
  work();
  return 1000.0 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

AnswerForm document(AnswerForm::Kind kind, Json source) {
  return {.document = AnswerForm::Document{kind, std::move(source), "field"}};
}

AnswerForm schema(Json source) { return document(AnswerForm::Kind::kSchema, std::move(source)); }

AnswerForm required_tools(int count, std::string_view format) {
  AnswerForm form{.calls = &call_format(format), .only_calls = true};
  for (int tool = 0; tool < count; ++tool) {
    Json parameters = Json::parse(
        R"({"type": "object", "required": ["path"], "properties": {"path": {"type": "string", "minLength": 1},
        "mode": {"enum": ["read", "write"]}, "since": {"type": "string", "format": "date-time"},
        "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": true}, "options": {"type": "object"}}})");
    parameters["properties"]["limit"] = {{"type", "number"}, {"minimum", 0.5}, {"maximum", 100 + tool}};
    parameters["properties"]["note"] = {{"type", "string"}, {"maxLength", 200 + tool}};
    form.tools.push_back({fmt::format("tool_{}", tool), parameters, true});
  }
  return form;
}

void report(Compiler& compiler, const Tokenizer& tokenizer, std::string_view name, const AnswerForm& form,
            const std::string& text) {
  std::shared_ptr<const Grammar> grammar;
  const double compiling = milliseconds_for([&] { grammar = compiler.compile(form, false); });
  fmt::print("{:<28} compiles in {:7.1f} ms", name, compiling);
  const std::vector<TokenId> tokens = tokenizer.encode(text, /*add_special_tokens=*/false);
  for (const char* pass : {"first", "later"}) {
    const auto matcher = start_matcher(grammar);
    std::vector<double> times;
    for (size_t done = 0; done <= tokens.size(); ++done) {
      times.push_back(milliseconds_for([&] { matcher->next_tokens(std::span(tokens).first(done)); }));
    }
    ESTAFET_CHECK(matcher->failure().empty());
    fmt::print("; {} masks {:5.2f} ms, at most {:5.2f}", pass,
               std::reduce(times.begin(), times.end()) / std::ssize(times), std::ranges::max(times));
  }
  fmt::print("\n");
}

void report_all(const Tokenizer& tokenizer) {
  Compiler compiler(
      {.tokenizer = tokenizer, .size = tokenizer.vocabulary_size() + 1, .end_tokens = {tokenizer.vocabulary_size()}});
  const auto row = [&](std::string_view name, const AnswerForm& form, const std::string& text) {
    report(compiler, tokenizer, name, form, text);
  };
  std::string prose;
  while (prose.size() < 300) prose += "The quick brown fox jumps over the lazy dog ";
  row("any object, the first", schema({{"type", "object"}}), fmt::format(R"({{"a": "{}", "b": [1.5, true]}})", prose));
  row("maxLength: 500", schema({{"maxLength", 500}}), '"' + prose + '"');
  row("pattern ^.{1,500}$", schema({{"pattern", "^.{1,500}$"}}), '"' + prose + '"');
  row("regex (\\w+ ?){1,100}", document(AnswerForm::Kind::kRegex, R"((\w+ ?){1,100})"), prose);
  row("format uri", schema({{"format", "uri"}}), R"("https://example.com/a/b?c=d#e")");
  Json names = Json::array();
  Json wide = {{"type", "object"}};
  for (int at = 0; at < 2000; ++at) names.push_back(fmt::format("name {}", at));
  for (int at = 0; at < 500; ++at) wide["properties"][names[at].get<std::string>()] = {{"type", "integer"}};
  row("an enum of 2,000", schema({{"enum", names}}), R"("name 1999")");
  row("500 properties", schema(wide), R"({"name 499": 1, "name 7": 2})");
  row("128 tools, Hermes", required_tools(128, "hermes"),
      example_call(call_format("hermes"), "tool_99", "path", prose));
  row("128 tools, Qwen's XML", required_tools(128, "qwen3_xml"),
      example_call(call_format("qwen3_xml"), "tool_99", "path", prose));
}

}  // namespace
}  // namespace estafet::grammar

int main(int count, char** arguments) {
  if (count != 2) return 2;
  estafet::grammar::report_all(estafet::Tokenizer::load(arguments[1]));
}
