#include <gtest/gtest.h>

#include <random>

#include "base/json.h"
#include "text/output/parser.h"

namespace estafet {
namespace {

// "reasoning|content|name(arguments)...", from text that arrives `step` bytes at a time.
std::string parsed_in_steps(const OutputSyntax& syntax, std::string_view text, size_t step) {
  OutputParser parser(syntax);
  ParsedOutput output;
  for (size_t at = 0; at < text.size(); at += step) parser.push(text.substr(at, step), output);
  parser.finish(output);
  std::string summary = output.reasoning + '|' + output.content + '|';
  for (const ToolCallPiece& call : output.calls) summary += call.name + '(' + call.arguments + ')';
  return summary;
}

void expect_parsed(const OutputSyntax& syntax, std::string_view text, std::string_view expected) {
  for (const size_t step : {1, 2, 3, 7, 1000}) EXPECT_EQ(parsed_in_steps(syntax, text, step), expected) << step;
}

TEST(OutputParser, SplitsReasoningFromTheAnswer) {
  const OutputSyntax possible{.reasoning = Reasoning::kPossible};
  expect_parsed(possible, "\n<think>a </b</think>\n\nyes ", "a </b|yes |");
  expect_parsed(possible, " <thin air <think>", "| <thin air <think>|");
  expect_parsed(possible, "<think>cut </thi", "cut </thi||");
  expect_parsed({.reasoning = Reasoning::kOpen}, "hm</think>no", "hm|no|");
}

TEST(OutputParser, ReadsHermesCalls) {
  const OutputSyntax syntax{.reasoning = Reasoning::kPossible, .tools = ToolFormat::kHermes};
  expect_parsed(syntax,
                "<think><tool_call></think>Sure.\n<tool_call>\n"
                R"({"name": "f", "arguments": {"a": ["}\"</tool_call>", {}]}})"
                "\n</tool_call>\n<tool_call>"
                R"({"arguments": {"name": 1}, "name": "g"}</tool_call>)",
                R"(<tool_call>|Sure.|f({"a": ["}\"</tool_call>", {}]})g({"name": 1}))");
  expect_parsed(syntax, R"(<tool_call>{"name": "f"}</tool_call> done)", "|done|f({})");
  expect_parsed(syntax, R"(<tool_call>{"name": "f", "arguments": "{\"a\": 1}"})", R"(||f({"a": 1}))");
  expect_parsed(syntax, R"(<tool_call>{"name": "f", "arguments": {"a": 1}</tool_call>)", R"(||f({"a": 1}))");
  expect_parsed(syntax, R"(<tool_call>{"name": "f", "arguments": {"a)", R"(||f({"a))");
  for (const std::string text : {"a <tool_call> tag </tool_call> ", R"(<tool_call>{"a": 1}</tool_call>)", "<tool_"}) {
    expect_parsed(syntax, text, '|' + text + '|');
  }
  expect_parsed({.tools = ToolFormat::kHermes, .parallel_calls = false},
                R"(<tool_call>{"name": "f"}</tool_call><tool_call>{"name": "g"}</tool_call>)", "||f({})");
}

TEST(OutputParser, ReadsLlamaCallsAndLeavesOtherJson) {
  const OutputSyntax syntax{.tools = ToolFormat::kLlama3};
  expect_parsed(syntax, R"(<|python_tag|>{"name": "f", "parameters": {"a": 1}}; {"name": "g", "parameters": {}})",
                R"(||f({"a": 1})g({}))");
  for (const std::string text : {R"( {"name": "Ada", "age": 36})", R"(Try {"name": "f", "parameters": {}})", "{x"}) {
    expect_parsed(syntax, text, '|' + text + '|');
  }
}

TEST(OutputParser, TypesXmlParametersByTheirSchema) {
  const Json schemas = Json::parse(R"({"f": {"$defs": {"n": {"type": "integer"}}, "properties": {
      "s": {"type": "string"}, "n": {"$ref": "#/$defs/n"}, "b": {"type": "boolean"},
      "o": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}})");
  const OutputSyntax syntax{.tools = ToolFormat::kQwenXml, .schemas = std::make_shared<const Json>(schemas)};
  expect_parsed(
      syntax,
      "Now\n\n<tool_call>\n<function=f>\n<parameter=s>\n 1\"\n<b>\n\n</parameter>\n<parameter=n>\n2\n</parameter>\n"
      "<parameter=b>\nTrue\n</parameter>\n<parameter=o>\n3\n</parameter>\n<parameter=x>[4]</parameter>\n"
      "</function>\n</tool_call>\n<function=g>\n</function>",
      R"(|Now|f({"s": " 1\"\n<b>\n", "n": 2, "b": true, "o": "3", "x": [4]})g({}))");
  expect_parsed(syntax, "<tool_call>\nno", "|<tool_call>\nno|");
}

TEST(OutputParser, KeepsXmlTextThatOnlyLooksLikeANumber) {
  const Json schemas =
      Json::parse(R"({"f": {"$defs": {"a b": {"anyOf": [{"$ref": "#/$defs/a%20b"}, {"type": "string"}]}},
      "properties": {"r": {"$ref": "#/$defs/a%20b"}, "i": {"type": ["integer", "string"]}},
      "additionalProperties": {"type": "string"}}})");
  const OutputSyntax syntax{.tools = ToolFormat::kQwenXml, .schemas = std::make_shared<const Json>(schemas)};
  const auto call = [](std::string_view name, std::string_view value) {
    return "<function=f><parameter=" + std::string(name) + '>' + std::string(value) + "</parameter></function>";
  };
  expect_parsed(syntax, call("r", "1"), R"(||f({"r": "1"}))");
  expect_parsed(syntax, call("other", "1"), R"(||f({"other": "1"}))");
  expect_parsed(syntax, call("i", "1.5") + call("i", "2"), R"(||f({"i": "1.5"})f({"i": 2}))");
}

TEST(OutputParser, GivesTheSameHoweverMarkupIsCut) {
  std::vector<std::string> pieces{"<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>", "a>"};
  pieces.insert(pieces.end(), {"<function=", "</function>", "<parameter=", "</parameter>"});
  pieces.insert(pieces.end(), {R"({"name":"f")", R"(,"arguments":)", "{", "}", "\"", "\\", "\n", " ", "<", ";"});
  std::mt19937 random(1);
  for (int round = 0; round < 1500; ++round) {
    std::string text;
    for (int count = 0; count < 14; ++count) text += pieces[random() % pieces.size()];
    const OutputSyntax syntax{.reasoning = Reasoning::kPossible, .tools = static_cast<ToolFormat>(round % 4)};
    ASSERT_EQ(parsed_in_steps(syntax, text, 1), parsed_in_steps(syntax, text, text.size())) << text;
  }
}

}  // namespace
}  // namespace estafet
