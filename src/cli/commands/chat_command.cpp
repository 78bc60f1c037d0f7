#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands/client_target.h"
#include "cli/commands/commands.h"
#include "http/client.h"
#include "http/sse.h"

namespace estafet {
namespace {

Command chat_command() {
  using enum FlagKind;
  return {.usage = "estafet chat [URL] [FLAGS]",
          .summary = "Talks to a running server, one line a message. Ctrl-C stops a reply, and Ctrl-D leaves.",
          .flags = {{"url", kText, "http://127.0.0.1:8000/v1", "The server; the same as the bare argument"},
                    {"model-name", kText, "", "The model to ask for (default: the first that the server lists)"},
                    client_key_flag(),
                    {"system-prompt", kText, "", "The conversation's first message"},
                    {.name = "quick", .help = "Send this one message, print the reply and exit", .short_name = "q"},
                    {"temperature", kNumber, "", "0 is greedy (default: the server's)"},
                    {"max-tokens", kInteger, "", "The most tokens in a reply (default: the server's)", 1}},
          .positional = "url"};
}

std::string text_at(const Json& value, const char* pointer) {
  const Json::json_pointer place(pointer);
  return value.contains(place) && value[place].is_string() ? value[place].get<std::string>() : "";
}

// A model's text must not be able to command the terminal.
void show(std::FILE* stream, std::string text) {
  if (isatty(fileno(stream)) != 0) {
    std::erase_if(text, [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
  }
  fmt::print(stream, "{}", text);
  std::fflush(stream);
}

// Streams one reply to standard output, and its reasoning to standard error.
class ChatTurn {
 public:
  // Returns the reply, or as much as came before Ctrl-C. Throws Error.
  std::string run(const bench::Target& target, const Json& body) && {
    loop_.on_signals({SIGINT}, [this](int /*signal*/) { loop_.stop(); });
    const http::Call call(
        loop_, target.url,
        {.method = "POST", .path = "/v1/chat/completions", .headers = target.headers, .body = dump_json(body)},
        {.on_head = [](const http::Response& head) { return head.status == 200; },
         .on_data = [this](std::string_view bytes) { on_data(bytes); },
         .on_done = [this](const http::CallResult& result) { on_done(result); }});
    loop_.run();
    if (failure_.empty() || !reply_.empty()) show(stdout, "\n");
    if (!failure_.empty()) fail(ErrorKind::kUnavailable, "{}", failure_);
    return std::move(reply_);
  }

 private:
  void on_data(std::string_view bytes) {
    for (const std::string& data : events_.feed(bytes)) {
      complete_ = data == http::kDoneEvent;
      if (complete_) continue;
      const Json event = parse_json(data, "the server's event");
      if (event.contains("error")) failure_ = "the reply failed: " + text_at(event, "/error/message");
      show(stderr, text_at(event, "/choices/0/delta/reasoning"));
      const std::string text = text_at(event, "/choices/0/delta/content");
      show(stdout, text);
      reply_ += text;
    }
  }

  void on_done(const http::CallResult& result) {
    loop_.stop();
    if (result.failed()) {
      failure_ = result.error;
    } else if (result.response.status != 200) {
      failure_ = fmt::format("the server answered {}: {}", result.response.status, refusal(result.response.body));
    } else if (!complete_ && failure_.empty()) {
      failure_ = "the reply ended early";
    }
  }

  static std::string refusal(const std::string& body) {
    try {
      return text_at(parse_json(body, "the reply"), "/error/message");
    } catch (const Error&) {
      return body.substr(0, 200);
    }
  }

  http::EventLoop loop_;
  http::SseParser events_;
  std::string reply_;
  std::string failure_;
  bool complete_ = false;
};

class Conversation {
 public:
  explicit Conversation(const Flags& flags)
      : target_(find_client_target(flags, flags.text("url"), "model-name", std::chrono::seconds(30))),
        body_{{"model", target_.model}, {"stream", true}, {"messages", Json::array()}} {
    if (flags.given("temperature")) body_["temperature"] = flags.number("temperature");
    if (flags.given("max-tokens")) body_["max_tokens"] = flags.integer("max-tokens");
    if (flags.given("system-prompt")) add("system", flags.text("system-prompt"));
  }

  const std::string& model() const { return target_.model; }

  // A message that fails is forgotten, so that the conversation can go on.
  bool say(const std::string& message) {
    add("user", message);
    try {
      add("assistant", ChatTurn().run(target_, body_));
      return true;
    } catch (const Error& error) {
      log_error("{}", error.what());
      body_["messages"].erase(body_["messages"].size() - 1);
      return false;
    }
  }

 private:
  void add(const char* role, const std::string& content) {
    body_["messages"].push_back({{"role", role}, {"content", content}});
  }

  bench::Target target_;
  Json body_;
};

}  // namespace

int run_chat(std::span<const std::string> args) {
  const auto flags = parse_flags(chat_command(), args);
  if (!flags) return EXIT_SUCCESS;
  Conversation conversation(*flags);
  if (flags->given("quick")) return conversation.say(flags->text("quick")) ? EXIT_SUCCESS : EXIT_FAILURE;

  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) show(stderr, fmt::format("Talking to {}. Ctrl-D leaves.\n", conversation.model()));
  bool all_answered = true;
  while (true) {
    if (interactive) show(stderr, "> ");
    std::string line;
    if (!std::getline(std::cin, line)) break;
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty() && !conversation.say(line)) all_answered = false;
  }
  if (interactive) show(stderr, "\n");
  return all_answered || interactive ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace estafet
