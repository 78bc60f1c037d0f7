#include "text/chat/content.h"

#include "base/json.h"

namespace estafet {

std::string_view text_member(const Json& object, std::string_view name) {
  const auto found = object.find(name);
  return found != object.end() && found->is_string() ? found->get_ref<const std::string&>() : std::string_view();
}

std::string content_text(const Json& message) {
  const auto content = message.find("content");
  if (content == message.end() || !content->is_array()) return std::string(text_member(message, "content"));
  std::string text;
  for (const Json& part : *content) {
    if (&part != &content->front()) text += '\n';
    text += text_member(part, "text");
  }
  return text;
}

}  // namespace estafet
