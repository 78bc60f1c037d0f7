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
  const OutputSyntax possible{.reasoning_format = &reasoning_format("qwen3"), .reasoning = Reasoning::kPossible};
  expect_parsed(possible, "\n<think>a </b</think>\n\nyes ", "a </b|yes |");
  expect_parsed(possible, " <thin air <think>", "| <thin air <think>|");
  expect_parsed(possible, "<think>cut </thi", "cut </thi||");
  expect_parsed({.reasoning_format = &reasoning_format("qwen3"), .reasoning = Reasoning::kOpen}, "hm</think>no",
                "hm|no|");
}

TEST(OutputParser, ReadsHermesCalls) {
  const OutputSyntax syntax{.reasoning_format = &reasoning_format("qwen3"),
                            .reasoning = Reasoning::kPossible,
                            .calls = &call_format("hermes")};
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
  expect_parsed({.calls = &call_format("hermes"), .parallel_calls = false},
                R"(<tool_call>{"name": "f"}</tool_call><tool_call>{"name": "g"}</tool_call>)", "||f({})");
}

TEST(OutputParser, ReadsLlamaCallsAndLeavesOtherJson) {
  const OutputSyntax syntax{.calls = &call_format("llama3_json")};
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
  const OutputSyntax syntax{.calls = &call_format("qwen3_xml"), .schemas = std::make_shared<const Json>(schemas)};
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
  const OutputSyntax syntax{.calls = &call_format("qwen3_xml"), .schemas = std::make_shared<const Json>(schemas)};
  const auto call = [](std::string_view name, std::string_view value) {
    return "<function=f><parameter=" + std::string(name) + '>' + std::string(value) + "</parameter></function>";
  };
  expect_parsed(syntax, call("r", "1"), R"(||f({"r": "1"}))");
  expect_parsed(syntax, call("other", "1"), R"(||f({"other": "1"}))");
  expect_parsed(syntax, call("i", "1.5") + call("i", "2"), R"(||f({"i": "1.5"})f({"i": 2}))");
}

OutputSyntax syntax_named(std::string_view calls, std::string_view reasoning = "qwen3") {
  const Json schemas = Json::parse(R"({"f": {"properties": {"s": {"type": "string"}, "t": {"type": "string"},
      "n": {"type": "integer"}, "o": {"properties": {"k": {"type": "array", "items": {"type": "string"}}}},
      "l": {"type": "array"}}}, "g": {}})");
  return {.reasoning_format = &reasoning_format(reasoning),
          .reasoning = Reasoning::kPossible,
          .calls = &call_format(calls),
          .schemas = std::make_shared<const Json>(schemas)};
}

TEST(OutputParser, ReadsAListBetweenHermesTags) {
  expect_parsed(syntax_named("hermes"),
                R"(<tool_call>[{"name": "f", "arguments": {}}, {"name": "g", "arguments": {"a": 1}}]</tool_call>)",
                R"(||f({})g({"a": 1}))");
  expect_parsed(syntax_named("hermes"), "<tool_call>[]</tool_call>", "|<tool_call>[]</tool_call>|");
}

TEST(OutputParser, EndsReasoningAtACall) {
  expect_parsed(syntax_named("hermes"), R"(<think>So: <tool_call>{"name": "f"}</tool_call></think>)", "So: ||f({})");
  expect_parsed(syntax_named("qwen3_xml"), "<think>a <tool_call> b<tool_call>\n<function=g>\n</function>\n</tool_call>",
                "a <tool_call> b||g({})");
}

TEST(OutputParser, FindsWhereAnXmlValueEnds) {
  const auto expect_arguments = [](const std::string& parameters, const std::string& arguments) {
    expect_parsed(syntax_named("qwen3_xml"), "<tool_call>\n<function=f>\n" + parameters + "</function>\n</tool_call>",
                  "||f(" + arguments + ')');
  };
  expect_arguments("<parameter=s>\na\n<parameter=n>\n2\n", R"({"s": "a", "n": 2})");
  expect_arguments("<parameter=s>\na</parameter>b\n</parameter>\nc\n</parameter>\n",
                   R"({"s": "a</parameter>b\n</parameter>\nc"})");
  expect_arguments("<parameter=s>\n<parameter=x>é</function>.\n</parameter>\n",
                   R"({"s": "<parameter=x>é</function>."})");
  expect_arguments("<parameter=l>\n[True, 'a', {'k': None}]\n</parameter>\n", R"({"l": [true, "a", {"k": null}]})");
}

TEST(OutputParser, ReadsPythonCalls) {
  expect_parsed(
      syntax_named("lfm2"),
      R"x(<|tool_call_start|>[f(s='it\'s\n\xe9', t="say("hi")", l=(1, -2.5, None,)), g()]<|tool_call_end|>Ok)x",
      R"x(|Ok|f({"s": "it's\n\u00e9", "t": "say(\"hi\")", "l": [1, -2.5, null]})g({}))x");
  expect_parsed(syntax_named("pythonic"), R"([f(s="""a"b""")])", R"(||f({"s": "a\"b"}))");
  expect_parsed(syntax_named("pythonic"), "[sin(x=1)] is no call", "|[sin(x=1)] is no call|");
}

TEST(OutputParser, ReadsOtherNotations) {
  expect_parsed(syntax_named("gemma4", "gemma4"),
                R"(<|channel>thought
Hm<channel|><|tool_call>call:f{n:2,o:{k:[<|"|>a,"}\<|"|>]}}<tool_call|>)",
                "\n"
                R"(Hm||f({"n": 2, "o": {"k": ["a,\"}\\"]}}))");
  expect_parsed(
      syntax_named("minimax_m3"),
      R"(]<]minimax[>[<tool_call>]<]minimax[>[<invoke name="f">]<]minimax[>[<o>]<]minimax[>[<k>]<]minimax[>[<item>)"
      "1]<]minimax[>[</item>]<]minimax[>[</k>]<]minimax[>[</o>]<]minimax[>[<l>]<]minimax[>[</l>"
      "]<]minimax[>[</invoke>\n]<]minimax[>[</tool_call>",
      R"(||f({"o": {"k": ["1"]}, "l": []}))");
  expect_parsed(syntax_named("deepseek_v4"),
                R"(<｜DSML｜invoke name="g"><｜DSML｜parameter name="a" string="true">1</｜DSML｜parameter>)"
                R"(<｜DSML｜parameter name="b" string="false">1</｜DSML｜parameter></｜DSML｜invoke>)",
                R"(||g({"a": "1", "b": 1}))");
}

TEST(OutputParser, FollowsHarmonyChannels) {
  const OutputSyntax syntax = syntax_named("openai", "openai_gptoss");
  const std::string thought = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant";
  expect_parsed(syntax, thought + "<|channel|>final<|message|>Yes", "Hm|Yes|");
  expect_parsed(syntax, thought + " to=functions.f<|channel|>commentary json<|message|>{}", "Hm||f({})");
  expect_parsed(syntax,
                thought +
                    "<|channel|>commentary<|message|>Wait<|end|><|start|>assistant"
                    R"(<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"n": 1})",
                R"(Hm|Wait|f({"n": 1}))");
}

TEST(OutputParser, HandsBackWhatFollowsTheReasoning) {
  OutputParser parser(syntax_named("hermes"));
  ParsedOutput output;
  EXPECT_EQ(parser.push_reasoning("<think>a.</think>\n", output), "");
  EXPECT_EQ(parser.push_reasoning("\nb.", output), "b.");
  EXPECT_EQ(output.reasoning, "a.");
  EXPECT_EQ(OutputParser(syntax_named("hermes")).push_reasoning("\n<b>", output), "\n<b>");
}

TEST(OutputParser, ReadsEachFormatsExample) {
  OutputSyntax syntax = syntax_named("hermes");
  for (const CallFormat& format : call_formats()) {
    syntax.calls = &format;
    expect_parsed(syntax, example_call(format, "f", "s", "a b"), R"(||f({"s": "a b"}))");
  }
}

TEST(OutputParser, GivesTheSameHoweverMarkupIsCut) {
  std::mt19937 random(1);
  OutputSyntax syntax = syntax_named("hermes");
  for (int round = 0; round < 800; ++round) {
    syntax.calls = &call_formats()[round % call_formats().size()];
    syntax.reasoning_format = &reasoning_formats()[random() % reasoning_formats().size()];
    syntax.forced = random() % 4 == 0;
    const std::string call = example_call(*syntax.calls, "f", round % 2 == 0 ? "s" : "l", "a");
    const std::vector<std::string_view> others{
        syntax.reasoning_format->start, syntax.reasoning_format->end, "\"", "\\", "\n", " ", "<", "{", "'"};
    std::string text;
    for (int count = 0; count < 8; ++count) {
      const size_t start = random() % 2 == 0 ? 0 : random() % call.size();
      text += random() % 2 == 0 ? call.substr(start, random() % (2 * call.size()))
                                : std::string(others[random() % others.size()]);
    }
    ASSERT_EQ(parsed_in_steps(syntax, text, 1), parsed_in_steps(syntax, text, text.size())) << text;
  }
}

}  // namespace
}  // namespace estafet
