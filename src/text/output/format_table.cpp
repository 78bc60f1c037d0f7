#include "text/output/formats.h"

namespace estafet {
namespace {

using Names = std::vector<std::string_view>;

constexpr std::string_view kCallObjectHead = R"({"name": "{name}", "arguments": )";

// One JSON object in each pair of tags.
CallFormat tagged_objects(Names names, std::string_view open, std::string_view close) {
  return {.names = std::move(names),
          .opens = {open},
          .heads = {kCallObjectHead},
          .notation = Notation::kCallObject,
          .tail = "}",
          .separator = "\n",
          .close = close,
          .opens_each_call = true,
          .has_one_call = close.empty()};
}

// A JSON list of such objects.
CallFormat listed_objects(Names names, Names opens, std::string_view close, CallId id = CallId::kAny) {
  return {.names = std::move(names),
          .opens = std::move(opens),
          .heads = {kCallObjectHead},
          .notation = Notation::kCallObject,
          .tail = "}",
          .separator = ", ",
          .close = close,
          .id = id};
}

CallFormat python_calls(Names names, Names opens, std::string_view separator, std::string_view close) {
  return {.names = std::move(names),
          .opens = std::move(opens),
          .heads = {"{name}("},
          .notation = Notation::kPython,
          .tail = ")",
          .separator = separator,
          .close = close};
}

CallFormat invoke_tags(Names names, std::string_view open, std::string_view head, std::string_view key,
                       std::string_view value_end, std::string_view tail, std::string_view close) {
  return {.names = std::move(names),
          .opens = {open},
          .heads = {head},
          .notation = Notation::kTags,
          .key = key,
          .value_end = value_end,
          .tail = tail,
          .close = close};
}

CallFormat opening_each_call(CallFormat format, std::string_view separator) {
  format.opens_each_call = true;
  format.separator = separator;
  return format;
}

std::vector<CallFormat> object_formats() {
  return {
      tagged_objects({"hermes", "qwen3_json", "granite4", "ernie45"}, "<tool_call>\n", "\n</tool_call>"),
      tagged_objects({"longcat"}, "<longcat_tool_call>\n", "\n</longcat_tool_call>"),
      tagged_objects({"internlm"}, "<|action_start|>~<|plugin|>~", "<|action_end|>"),
      tagged_objects({"granite-20b-fc"}, "<function_call> ", ""),
      tagged_objects({"gigachat3"}, "<|function_call|>", ""),
      tagged_objects({"gigachat3"}, "<|message_sep|>\n\nfunction call<|role_sep|>\n", ""),
      listed_objects({"granite"}, {"<|tool_call|>[", "<tool_call>["}, "]"),
      listed_objects({"phi4_mini_json"}, {"functools[", "<|tool_call|>["}, "]"),
      listed_objects({"nemotron_json"}, {"<TOOLCALL>["}, "]</TOOLCALL>"),
      listed_objects({"hunyuan_a13b", "jamba"}, {"<tool_calls>["}, "]</tool_calls>"),
      listed_objects({"xlam"}, {"[", "<tool_call>["}, "]"),
      {.names = {"minimax"},
       .opens = {"<tool_calls>\n"},
       .heads = {kCallObjectHead},
       .notation = Notation::kCallObject,
       .tail = "}\n",
       .close = "</tool_calls>"},
      {.names = {"llama3_json", "llama4_json"},
       .opens = {"", "<|python_tag|>"},
       .heads = {R"({"name": "{name}", "parameters": )"},
       .notation = Notation::kCallObject,
       .tail = "}",
       .has_one_call = true,
       .hints = {"<|start_header_id|>", R"("parameters")"}},
      {.names = {"cohere_command3", "cohere_command4"},
       .opens = {"<|START_ACTION|>[\n    "},
       .heads = {R"({"tool_call_id": "{id}", "tool_name": "{name}", "parameters": )"},
       .notation = Notation::kCallObject,
       .tail = "}",
       .separator = ",\n    ",
       .close = "\n]<|END_ACTION|>"},
      {.names = {"inkling"},
       .opens = {"{id}<|content_invoke_tool_json|>"},
       .heads = {R"({"name":"{name}","args":)"},
       .notation = Notation::kCallObject,
       .tail = "}",
       .separator = "<|message_model|>",
       .close = "<|end_message|>",
       .opens_each_call = true},
  };
}

std::vector<CallFormat> json_formats() {
  return {
      {.names = {"mistral"},
       .opens = {"[TOOL_CALLS]"},
       .heads = {"{name}[ARGS]", "{name}[CALL_ID]{id}[ARGS]"},
       .opens_each_call = true,
       .id = CallId::kNineCharacters},
      listed_objects({"mistral"}, {"[TOOL_CALLS][", "[TOOL_CALLS] ["}, "]", CallId::kNineCharacters),
      {.names = {"deepseek_v3"},
       .opens = {"<｜tool▁calls▁begin｜>"},
       .heads = {"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n"},
       .tail = "\n```<｜tool▁call▁end｜>",
       .separator = "\n",
       .close = "<｜tool▁calls▁end｜>"},
      {.names = {"deepseek_v31"},
       .opens = {"<｜tool▁calls▁begin｜>"},
       .heads = {"<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>"},
       .tail = "<｜tool▁call▁end｜>",
       .close = "<｜tool▁calls▁end｜>"},
      {.names = {"kimi_k2"},
       .opens = {"<|tool_calls_section_begin|>"},
       .heads = {"<|tool_call_begin|>~functions.{name}:{id}~<|tool_call_argument_begin|>",
                 "<|tool_call_begin|>~{name}:{id}~<|tool_call_argument_begin|>"},
       .tail = "<|tool_call_end|>",
       .close = "<|tool_calls_section_end|>",
       .id = CallId::kNameAndNumber},
      {.names = {"openai"},
       .heads = {"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
                 "<|channel|>{id} to=functions.{name}{any}<|message|>", "to=functions.{name}{any}<|message|>"},
       .has_one_call = true},
      {.names = {"apertus"},
       .opens = {"<|tools_prefix|>["},
       .heads = {R"({"{name}": )"},
       .tail = "}",
       .separator = ", ",
       .close = "]<|tools_suffix|>"},
      {.names = {"solar_open"},
       .opens = {"<|tool_calls|>"},
       .heads = {"<|tool_call:begin|>{id}<|tool_call:name|>{name}<|tool_call:args|>"},
       .tail = "<|tool_call:end|>"},
      {.names = {"functionary"},
       .heads = {"<function={name}>"},
       .tail = "</function>",
       .hints = {"<function=", "<|eom_id|>"}},
  };
}

std::vector<CallFormat> tag_formats() {
  return {
      opening_each_call(
          invoke_tags({"qwen3_coder", "qwen3_xml", "step3p5", "mimo"}, "<tool_call>\n", "<function={name}>\n",
                      "<parameter={key}>\n", "\n</parameter>\n", "</function>", "\n</tool_call>"),
          "\n"),
      opening_each_call(invoke_tags({"seed_oss"}, "<seed:tool_call>\n", "<function={name}>\n", "<parameter={key}>",
                                    "</parameter>\n", "</function>", "\n</seed:tool_call>"),
                        "\n"),
      opening_each_call(invoke_tags({"glm45", "glm47", "ling3", "poolside_v1"}, "<tool_call>", "{name}~",
                                    "<arg_key>{key}</arg_key>~<arg_value>", "</arg_value>~", "", "</tool_call>"),
                        "~"),
      invoke_tags({"deepseek_v32"}, "<｜DSML｜function_calls>\n", "<｜DSML｜invoke name=\"{name}\">\n",
                  R"(<｜DSML｜parameter name="{key}" string="{quoted}">)", "</｜DSML｜parameter>\n",
                  "~</｜DSML｜invoke>\n", "</｜DSML｜function_calls>"),
      invoke_tags({"deepseek_v4"}, "<｜DSML｜tool_calls>\n", "<｜DSML｜invoke name=\"{name}\">\n",
                  R"(<｜DSML｜parameter name="{key}" string="{quoted}">)", "</｜DSML｜parameter>\n",
                  "~</｜DSML｜invoke>\n", "</｜DSML｜tool_calls>"),
      invoke_tags({"deepseek_v41"}, "<｜DSML｜ calls>\n", "<｜DSML｜ invoke name=\"{name}\">\n",
                  R"(<｜DSML｜ parameter name="{key}" string="{quoted}">)", "</｜DSML｜ parameter>\n",
                  "~</｜DSML｜ invoke>\n", "</｜DSML｜ calls>"),
      invoke_tags({"minimax_m2"}, "<minimax:tool_call>\n", "<invoke name=\"{name}\">\n", R"(<parameter name="{key}">)",
                  "</parameter>\n", "</invoke>\n", "</minimax:tool_call>"),
      {.names = {"minimax_m3"},
       .opens = {"]<]minimax[>[<tool_call>\n"},
       .heads = {R"(]<]minimax[>[<invoke name="{name}">)"},
       .notation = Notation::kElements,
       .key = "]<]minimax[>[<{key}>",
       .value_end = "]<]minimax[>[</{key}>",
       .tail = "]<]minimax[>[</invoke>\n",
       .close = "]<]minimax[>[</tool_call>"},
      invoke_tags({"kimi_k3"}, "<|open|>tools<|sep|>", R"(<|open|>call tool="{name}" index="{id}"<|sep|>)",
                  R"(<|open|>argument key="{key}" type="{type}"<|sep|>)", "<|close|>argument<|sep|>",
                  "<|close|>call<|sep|>", "<|close|>tools<|sep|>"),
      opening_each_call(invoke_tags({"muse", "muse_glimmer", "musespark"}, " to={id}<|message|><atem:function_calls>\n",
                                    "<atem:invoke name=\"{name}\">\n", R"(<atem:parameter name="{key}">)",
                                    "</atem:parameter>\n", "</atem:invoke>\n", "</atem:function_calls>"),
                        "<|eom|><|start|>assistant"),
      invoke_tags({"k2_horizon"}, "<ifm|tool_calls>\n", "<ifm|tool_call>{name}\n",
                  "<ifm|arg_key>{key}</ifm|arg_key>\n<ifm|arg_value>", "</ifm|arg_value>\n", "</ifm|tool_call>\n",
                  "</ifm|tool_calls>"),
      invoke_tags({"hy_v3"}, "<tool_calls:opensource>\n", "<tool_call:opensource>{name}<tool_sep:opensource>\n",
                  "<arg_key:opensource>{key}</arg_key:opensource>\n<arg_value:opensource>", "</arg_value:opensource>\n",
                  "</tool_call:opensource>\n", "</tool_calls:opensource>"),
  };
}

std::vector<CallFormat> literal_formats() {
  return {
      python_calls({"lfm2"}, {"<|tool_call_start|>["}, ", ", "]<|tool_call_end|>"),
      python_calls({"pythonic", "llama4_pythonic"}, {"[", "<|python_start|>["}, ", ", "]"),
      python_calls({"llama4_pythonic"}, {"<|python_start|>[", "["}, ", ", "]<|python_end|>"),
      python_calls({"olmo3"}, {"<function_calls>"}, "\n", "</function_calls>"),
      {.names = {"gemma4"},
       .opens = {"<|tool_call>"},
       .heads = {"call:{name}{"},
       .notation = Notation::kBareKeys,
       .quote = R"(<|"|>)",
       .tail = "}",
       .close = "<tool_call|>",
       .opens_each_call = true},
      {.names = {"functiongemma"},
       .opens = {"<start_function_call>"},
       .heads = {"call:{name}{"},
       .notation = Notation::kBareKeys,
       .quote = "<escape>",
       .tail = "}",
       .close = "<end_function_call>",
       .opens_each_call = true},
  };
}

}  // namespace

std::span<const CallFormat> call_formats() {
  static const std::vector<CallFormat> formats = [] {
    std::vector<CallFormat> all;
    for (const auto& group : {object_formats(), json_formats(), tag_formats(), literal_formats()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return formats;
}

std::span<const ReasoningFormat> reasoning_formats() {
  static const std::vector<ReasoningFormat> formats{
      {.names = {"qwen3",
                 "deepseek_r1",
                 "deepseek_v3",
                 "deepseek_v4",
                 "deepseek_v41",
                 "kimi_k2",
                 "glm45",
                 "glm47",
                 "minimax_m2",
                 "minimax_m2_append_think",
                 "nemotron_v3",
                 "olmo3",
                 "step3",
                 "step3p5",
                 "step5",
                 "mimo",
                 "ling3",
                 "holo2",
                 "poolside_v1",
                 "minicpmv",
                 "granite_thinking_parser"},
       .start = "<think>",
       .end = "</think>"},
      {.names = {"granite", "ernie45"},
       .start = "<think>",
       .end = "</think>",
       .answer_start = "<response>",
       .frames = {"</response>"}},
      {.names = {"hunyuan_a13b"},
       .start = "<think>",
       .end = "</think>",
       .answer_start = "<answer>",
       .frames = {"</answer>"}},
      {.names = {"mistral"}, .start = "[THINK]", .end = "[/THINK]"},
      {.names = {"gemma4"}, .start = "<|channel>thought\n", .end = "<channel|>"},
      {.names = {"minimax_m3"}, .start = "<mm:think>", .end = "</mm:think>"},
      {.names = {"seed_oss"}, .start = "<seed:think>", .end = "</seed:think>"},
      {.names = {"k2_horizon"}, .start = "<ifm|think>", .end = "</ifm|think>"},
      {.names = {"hy_v3"}, .start = "<think:opensource>", .end = "</think:opensource>"},
      {.names = {"apriel"},
       .start = "Here are my reasoning steps:",
       .end = "[BEGIN FINAL RESPONSE]",
       .frames = {"[END FINAL RESPONSE]"}},
      {.names = {"openai_gptoss"},
       .start = "<|channel|>analysis<|message|>",
       .end = "<|end|>",
       .resume = "<|start|>assistant",
       .answer_start = "<|channel|>final<|message|>",
       .frames = {"<|channel|>final{any}<|message|>", "<|channel|>commentary<|message|>", "<|return|>", "<|call|>"}},
      {.names = {"muse", "muse_glimmer", "musespark"},
       .start = " to=self<|message|>",
       .end = "<|eom|>",
       .resume = "<|start|>assistant",
       .answer_start = " to=user<|message|>",
       .frames = {"<|message|>"}},
      {.names = {"solar_open"},
       .start = "<|think|>",
       .end = "<|end|>",
       .resume = "<|begin|>assistant",
       .answer_start = "<|content|>",
       .frames = {"<|calls|>"}},
      {.names = {"inkling"},
       .start = "<|content_thinking|>",
       .end = "<|end_message|>",
       .resume = "<|message_model|>",
       .answer_start = "<|content_text|>",
       .frames = {"<|content_model_end_sampling|>"}},
      {.names = {"kimi_k3"},
       .start = "<|open|>think<|sep|>",
       .end = "<|close|>think<|sep|>",
       .answer_start = "<|open|>response<|sep|>",
       .frames = {"<|close|>response<|sep|>", "<|close|>message<|sep|>"}},
      {.names = {"cohere_command3", "cohere_command4"},
       .start = "<|START_THINKING|>",
       .end = "<|END_THINKING|>",
       .frames = {"<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"}},
  };
  return formats;
}

}  // namespace estafet
