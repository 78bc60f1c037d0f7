#pragma once

#include <span>
#include <string>

#include "grammar/rules.h"
#include "text/output/parser.h"

// Expressions for the parts of a chat's answer, as the parsers of text/output read them.
namespace estafet::grammar {

inline bool can_force(const CallFormat& format) {
  return &format == &call_format("qwen3_xml") || &format == &call_format("llama3_json");
}

// One call of a tool, without the tag that opens it. `parameters` is a JSON schema.
std::string tool_call(Rules& rules, const CallFormat& format, const std::string& name, const Json& parameters);

// One of `calls`, or several if they may be parallel.
std::string only_calls(Rules& rules, const CallFormat& format, std::span<const std::string> calls, bool parallel);

// Any text, in which every call is one of `calls`.
std::string text_or_calls(Rules& rules, const CallFormat& format, std::span<const std::string> calls, bool parallel);

// Free reasoning, and then `answer`.
std::string after_reasoning(Rules& rules, const OutputSyntax& syntax, const std::string& answer);

}  // namespace estafet::grammar
