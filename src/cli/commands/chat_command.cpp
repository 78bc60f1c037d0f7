#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/strings.h"
#include "cli/commands/client_target.h"
#include "cli/commands/commands.h"
#include "cli/commands/line_editor.h"
#include "http/client.h"
#include "http/sse.h"
#include "http/url.h"

namespace estafet {
namespace {

constexpr Duration kChatPatience = std::chrono::seconds(30);
constexpr const char* kChatHelp = R"(/clear      Start the conversation again
/exit       Leave; so do exit, quit and Ctrl-D
/help       Show this
"""         Begin or end a message of several lines
Up, Down    Earlier lines; Ctrl-R searches them
Ctrl-C      Stop a reply, or drop the line
)";

Command chat_command() {
  using enum FlagKind;
  return {.usage = "estafet chat [MODEL or URL] [FLAGS]",
          .summary =
              "Talks to a server, one line a message. If a model is named and no server runs at the default address, "
              "one is started for the chat.",
          .flags = {{"model", kText, "", "The bare argument: --url if it looks like an address, or else --model-name"},
                    {"url", kText, "http://127.0.0.1:8000/v1", "The server"},
                    {"model-name", kText, "", "The model to ask for (default: the first that the server lists)"},
                    client_key_flag(),
                    {"system-prompt", kText, "", "The conversation's first message"},
                    {.name = "quick", .help = "Send this one message, print the reply and exit", .short_name = "q"},
                    {"temperature", kNumber, "", "0 is greedy (default: the server's)"},
                    {"max-tokens", kInteger, "", "The most tokens in a reply (default: the server's)", 1},
                    {"stats", kSwitch, "", "After each reply, show the time to its first token and its speed"}},
          .positional = "model"};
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
    if (body.contains("stream_options") && tokens_ > 0) show_speed();
    return std::move(reply_);
  }

 private:
  void on_data(std::string_view bytes) {
    for (const std::string& data : events_.feed(bytes)) {
      complete_ = data == http::kDoneEvent;
      if (complete_) continue;
      const Json event = parse_json(data, "the server's event");
      if (event.contains("error")) failure_ = "the reply failed: " + text_at(event, "/error/message");
      const Json::json_pointer count("/usage/completion_tokens");
      if (event.contains(count) && event[count].is_number_integer()) tokens_ = event[count];
      const std::string reasoning = text_at(event, "/choices/0/delta/reasoning");
      const std::string text = text_at(event, "/choices/0/delta/content");
      if (!first_token_ && !(reasoning.empty() && text.empty())) first_token_ = Clock::now();
      show(stderr, reasoning);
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

  void show_speed() const {
    const Time end = Clock::now();
    const double seconds = to_seconds(end - start_);
    show(stderr,
         fmt::format("First token after {:.0f} ms; {} tokens in {:.2f} s, {:.1f} a second\n",
                     1000 * to_seconds(first_token_.value_or(end) - start_), tokens_, seconds, tokens_ / seconds));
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
  Time start_ = Clock::now();
  std::optional<Time> first_token_;
  int tokens_ = 0;
};

// What tells a server from a model: a scheme, a port, an address, a domain's name, or /v1 at the end.
bool names_a_server(std::string_view word) {
  if (word.find("://") != std::string_view::npos || word.starts_with('[')) return true;
  const std::string host(word.substr(0, word.find('/')));
  if (host.empty() || host.starts_with('.')) return false;
  if (parse_endpoint(host) || http::is_address(host) || host == "localhost" || word.ends_with("/v1")) return true;
  const size_t dot = host.rfind('.');
  if (dot == std::string::npos) return false;
  const std::string domain = to_lower_case(host.substr(dot + 1));
  return domain != "gguf" && std::ranges::all_of(domain, [](char letter) { return letter >= 'a' && letter <= 'z'; });
}

// Sorts the bare argument into --url or --model-name. Starts a server for a model if none runs at the default address.
std::optional<LocalServer> settle_chat_target(Flags& flags) {
  const std::string word = flags.text("model");
  if (word.empty()) return std::nullopt;
  const char* meaning = names_a_server(word) && !flags.given("url") ? "url" : "model-name";
  if (flags.given(meaning)) fail(ErrorKind::kInvalid, "both --{} and '{}' name the model", meaning, word);
  flags.set(meaning, word);
  if (flags.given("url")) return std::nullopt;
  const http::Url url = http::parse_url(flags.text("url"));
  if (http::fetch(url, {.path = "/models"}, {.timeout = kChatPatience}).failure != http::CallFailure::kUnreachable) {
    return std::nullopt;
  }
  log_info("No server answers at {}, so `estafet serve {}` runs until this chat ends", url.to_string(), word);
  return std::optional<LocalServer>(std::in_place, std::vector<std::string>{"--model=" + word, "--log-level=warning"});
}

class Conversation {
 public:
  explicit Conversation(const Flags& flags)
      : target_(find_client_target(flags, flags.text("url"), "model-name", kChatPatience)),
        body_{{"model", target_.model}, {"stream", true}, {"messages", Json::array()}} {
    if (flags.given("temperature")) body_["temperature"] = flags.number("temperature");
    if (flags.given("max-tokens")) body_["max_tokens"] = flags.integer("max-tokens");
    if (flags.on("stats")) body_["stream_options"]["include_usage"] = true;
    if (flags.given("system-prompt")) add("system", flags.text("system-prompt"));
    opening_ = body_["messages"];
  }

  const std::string& model() const { return target_.model; }
  void clear() { body_["messages"] = opening_; }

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
  Json opening_;
};

// Messages and commands, from the terminal or from a pipe.
class ChatInput {
 public:
  struct Entry {
    std::string message;
    std::string command;  // in lower case, with its slash
  };

  ChatInput() {
    if (is_interactive() && isatty(STDERR_FILENO) != 0) editor_.emplace();
  }

  static bool is_interactive() { return isatty(STDIN_FILENO) != 0; }

  // Empty at the end. A blank line gives an entry with neither member.
  std::optional<Entry> next() {
    const std::optional<LineEditor::Line> line = read_line("> ");
    if (!line) return std::nullopt;
    if (line->text.starts_with(kQuotes)) return Entry{.message = read_quoted(line->text.substr(kQuotes.size()))};
    const std::string word = to_lower_case(line->text.substr(0, line->text.find_last_not_of(" \t") + 1));
    if (word.empty()) return Entry{};
    if (word == "exit" || word == "quit") return Entry{.command = "/exit"};
    const bool is_command =
        word.starts_with('/') && word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string::npos;
    return is_command ? Entry{.command = word} : Entry{.message = line->text};
  }

 private:
  static constexpr std::string_view kQuotes = R"(""")";

  std::optional<LineEditor::Line> read_line(const char* prompt) {
    std::optional<LineEditor::Line> line;
    if (editor_) {
      line = editor_->read(prompt);
      if (!line || line->interrupted) show(stderr, line ? "\nCtrl-D or /exit leaves.\n" : "\n");
    } else if (std::string text; std::getline(std::cin, text)) {
      if (text.ends_with('\r')) text.pop_back();
      line = LineEditor::Line{.text = std::move(text)};
    }
    return line;
  }

  std::string read_quoted(std::string text) {
    while (!text.ends_with(kQuotes)) {
      const std::optional<LineEditor::Line> line = read_line(". ");
      if (!line) return text;
      if (line->interrupted) return {};
      text += (text.empty() ? "" : "\n") + line->text;
    }
    text.resize(text.size() - kQuotes.size());
    if (text.ends_with('\n')) text.pop_back();
    return text;
  }

  std::optional<LineEditor> editor_;
};

// Returns whether every line was answered.
bool converse(Conversation& conversation) {
  ChatInput input;
  bool all_answered = true;
  while (const std::optional<ChatInput::Entry> entry = input.next()) {
    const std::string& command = entry->command;
    if (command == "/exit" || command == "/quit" || command == "/bye") break;
    if (command == "/help" || command == "/?") {
      show(stderr, kChatHelp);
    } else if (command == "/clear") {
      conversation.clear();
      show(stderr, "The conversation starts again.\n");
    } else if (!command.empty()) {
      show(stderr, fmt::format("There is no command {}; /help lists them. To send it, put a space first.\n", command));
      all_answered = false;
    } else if (!entry->message.empty() && !conversation.say(entry->message)) {
      all_answered = false;
    }
  }
  return all_answered;
}

}  // namespace

int run_chat(std::span<const std::string> args) {
  auto flags = parse_flags(chat_command(), args);
  if (!flags) return EXIT_SUCCESS;
  const std::optional<LocalServer> own_server = settle_chat_target(*flags);
  if (own_server) flags->set("url", own_server->url().to_string());
  Conversation conversation(*flags);
  if (flags->given("quick")) return conversation.say(flags->text("quick")) ? EXIT_SUCCESS : EXIT_FAILURE;

  if (ChatInput::is_interactive()) {
    show(stderr, fmt::format("Talking to {}. /help lists the commands, and Ctrl-D leaves.\n", conversation.model()));
  }
  return converse(conversation) || ChatInput::is_interactive() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace estafet
