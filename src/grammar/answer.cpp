#include "grammar/answer.h"

#include <fmt/format.h>

#include "base/json.h"
#include "grammar/json_schema.h"

namespace estafet::grammar {

std::string tool_call(Rules& rules, const CallFormat& format, const std::string& name, const Json& parameters) {
  std::string start = fmt::format(R"({{"name": {}, "parameters": )", dump_json(name));
  std::string end = "}";
  if (&format == &call_format("hermes")) {
    start = fmt::format("\n{{\"name\": {}, \"arguments\": ", dump_json(name));
    end = fmt::format("}}\n{}", kCallEnd);
  } else if (&format == &call_format("qwen3_xml")) {
    start = fmt::format("\n{}{}>\n", kFunctionStart, name);
    end = fmt::format("{}\n{}", kFunctionEnd, kCallEnd);
  }
  const SchemaNotation notation =
      &format == &call_format("qwen3_xml") ? SchemaNotation::kParameters : SchemaNotation::kArguments;
  return fmt::format("{} {} {}", literal(start), add_schema(rules, parameters, notation), literal(end));
}

std::string only_calls(Rules& rules, const CallFormat& format, std::span<const std::string> calls, bool parallel) {
  constexpr int kMostCalls = 32;
  // Llama 3's templates refuse a message with several calls, so the next turn would fail.
  if (&format == &call_format("llama3_json")) return rules.add(one_of(calls));
  std::string call = rules.add(fmt::format("{} {}", literal(kCallStart), one_of(calls)));
  if (!parallel) return call;
  return fmt::format("{} {}", call, repeated(fmt::format(R"(("\n" {}))", call), 0, kMostCalls - 1));
}

std::string text_or_calls(Rules& rules, const CallFormat& format, std::span<const std::string> calls, bool parallel) {
  const std::string forced = only_calls(rules, format, calls, parallel);
  if (&format == &call_format("llama3_json")) {
    return fmt::format(R"(({}? {} | [^{{< \t\r\n] {}))", literal(kPythonTag), forced,
                       rules.add_text_without({kPythonTag}));
  }
  if (&format == &call_format("qwen3_xml")) {
    // The parser also takes a call that lacks the outer tag.
    return fmt::format("{} ({} | {})?", rules.add_text_without({kCallStart, kFunctionStart}), forced, one_of(calls));
  }
  return fmt::format("{} ({})?", rules.add_text_without({kCallStart}), forced);
}

std::string after_reasoning(Rules& rules, const OutputSyntax& syntax, const std::string& answer) {
  if (syntax.reasoning == Reasoning::kOff) return answer;
  const std::string rest = fmt::format(R"({} {} "\n"{{0,2}})", rules.add_text_without({syntax.reasoning_format->end}),
                                       literal(syntax.reasoning_format->end));
  if (syntax.reasoning == Reasoning::kOpen) return fmt::format("{} {}", rest, answer);
  return fmt::format("({} {})? {}", literal(syntax.reasoning_format->start), rest, answer);
}

}  // namespace estafet::grammar
