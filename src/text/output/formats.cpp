#include "text/output/formats.h"

#include "text/output/pending_text.h"

namespace estafet {

ToolFormat tool_format_of(std::string_view chat_template) {
  const auto has = [&](std::string_view text) { return chat_template.find(text) != std::string_view::npos; };
  if (has(kCallStart) && has(kFunctionStart)) return ToolFormat::kQwenXml;
  // GLM has the same tags around <arg_key> elements.
  if (has(kCallStart) && !has("<arg_key>")) return ToolFormat::kHermes;
  return has("<|start_header_id|>") && has("\"parameters\"") ? ToolFormat::kLlama3 : ToolFormat::kNone;
}

bool has_reasoning(std::string_view chat_template) {
  return chat_template.find(kReasoningEnd) != std::string_view::npos;
}

Reasoning reasoning_after(std::string_view prompt) {
  prompt = without_trailing_space(prompt);
  if (prompt.ends_with(kReasoningStart)) return Reasoning::kOpen;
  return prompt.ends_with(kReasoningEnd) ? Reasoning::kOff : Reasoning::kPossible;
}

std::vector<TokenId> find_special_markers(const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  for (const std::string_view marker : {kReasoningStart, kReasoningEnd, kCallStart, kCallEnd, kPythonTag}) {
    const std::optional<TokenId> token = tokenizer.find_token(marker);
    if (token && tokenizer.is_special(*token)) tokens.push_back(*token);
  }
  return tokens;
}

}  // namespace estafet
