#include "base/json.h"
#include "fuzzing.h"
#include "text/chat_template.h"

namespace estafet {

// As a request's own template.
void fuzz(std::string_view input) {
  static const Json messages = Json::parse(R"([
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Größe?"}]},
    {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": {"x": -1.5}}}]}])");
  static const Json tools = Json::parse(R"([{"function": {"name": "f", "parameters": {"required": ["x"]}}}])");
  ChatTemplate().render(messages, {.tools = &tools, .request_template = input});
}

}  // namespace estafet
