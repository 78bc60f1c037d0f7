#include "text/chat/control_tokens.h"

#include <string>
#include <string_view>

#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

namespace estafet {

// Being special is not enough: DeepSeek's <｜User｜> and Qwen's <tool_response> are not.
std::vector<bool> find_control_tokens(const Tokenizer& tokenizer, const ChatTemplate& chat_template) {
  const std::string known = chat_template.known_text();
  std::vector<bool> control(tokenizer.vocabulary_size());
  for (const auto& [token, content] : tokenizer.added_tokens()) {
    const std::string_view text = tokenizer::trim_end(tokenizer::trim_start(content));
    if (count_characters(text) < 2) continue;
    const bool has_bars = text.starts_with("<|") || text.ends_with("|>") || text.find("｜") != std::string_view::npos;
    const bool is_markup = text.find_first_of("<[") != std::string_view::npos;
    control[token] = tokenizer.is_special(token) || has_bars || (is_markup && known.find(text) != std::string::npos);
  }
  return control;
}

}  // namespace estafet
