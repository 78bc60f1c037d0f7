// Renders chats for the Python tests: one JSON request a line in, one JSON answer a line out.

#include <pthread.h>

#include <iostream>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "text/chat/sources.h"
#include "text/chat_template.h"

namespace estafet {
namespace {

Json answer_to(Json request) {
  try {
    const auto chat_template = request.contains("folder") ? ChatTemplate::load(request["folder"].get<std::string>(),
                                                                               request.value("replacement", ""))
                                                          : ChatTemplate();
    if (request.contains("built_in")) {
      request["template"] = built_in_chat_template(request["built_in"].get<std::string>());
    }
    if (!request.contains("messages")) {
      return {{"has_template", chat_template.has_template()}, {"eos_token", chat_template.eos_token()}};
    }
    const Json tools = request.value("tools", Json());
    const Json kwargs = request.value("kwargs", Json());
    const Json default_kwargs = request.value("default_kwargs", Json());
    ChatRenderOptions options{.tools = &tools,
                              .add_generation_prompt = request.value("add_generation_prompt", false),
                              .continue_final_message = request.value("continue_final_message", false),
                              .kwargs = &kwargs,
                              .default_kwargs = &default_kwargs};
    if (request.contains("template")) options.request_template = request["template"].get_ref<const std::string&>();
    const MarkedText prompt = chat_template.render_marked(request["messages"], options);
    Json answer = {{"text", prompt.text}};
    if (request.contains("ask_trusted")) {
      answer["trusted"] = Json::array();
      for (const auto& [begin, end] : prompt.trusted) {
        answer["trusted"].push_back(prompt.text.substr(begin, end - begin));
      }
    }
    return answer;
  } catch (const Error& error) {
    return {{"error", error.what()}, {"too_large", error.kind() == ErrorKind::kTooLarge}};
  }
}

void* answer_all(void* /*unused*/) {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << dump_json(answer_to(parse_json(line, "the request"))) << '\n' << std::flush;
  }
  return nullptr;
}

}  // namespace
}  // namespace estafet

// The work runs on the smallest stack that the template limits are meant for.
int main() {
  constexpr size_t kStackBytes = size_t{1} << 20U;
  std::ios::sync_with_stdio(false);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread{};
  if (pthread_create(&thread, &attributes, estafet::answer_all, nullptr) != 0) return 1;
  return pthread_join(thread, nullptr);
}
