#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "text/tokenizer.h"

// How models mark up their reasoning and their tool calls.
namespace estafet {

inline constexpr std::string_view kReasoningStart = "<think>";
inline constexpr std::string_view kReasoningEnd = "</think>";
inline constexpr std::string_view kCallStart = "<tool_call>";
inline constexpr std::string_view kCallEnd = "</tool_call>";
inline constexpr std::string_view kFunctionStart = "<function=";
inline constexpr std::string_view kFunctionEnd = "</function>";
inline constexpr std::string_view kParameterStart = "<parameter=";
inline constexpr std::string_view kParameterEnd = "</parameter>";
inline constexpr std::string_view kPythonTag = "<|python_tag|>";

enum class ToolFormat : uint8_t {
  kNone,
  kHermes,   // <tool_call>{"name": "f", "arguments": {...}}</tool_call>, anywhere
  kQwenXml,  // <tool_call><function=f><parameter=x>...</parameter></function></tool_call>, anywhere
  kLlama3,   // {"name": "f", "parameters": {...}}, at the start
};

// Where an answer starts.
enum class Reasoning : uint8_t {
  kOff,
  kPossible,  // it may open a <think> block
  kOpen,      // inside one, which the prompt opened
};

// The format that a chat template teaches.
ToolFormat tool_format_of(std::string_view chat_template);
bool has_reasoning(std::string_view chat_template);

Reasoning reasoning_after(std::string_view prompt);

// The markers that are special tokens, and so would be left out of the text.
std::vector<TokenId> find_special_markers(const Tokenizer& tokenizer);

}  // namespace estafet
