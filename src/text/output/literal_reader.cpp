#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "text/output/call_reader.h"
#include "text/output/markup.h"

namespace estafet {
namespace {

// Rewrites Python's literals, or those with bare keys, as JSON while they arrive. The opening bracket has been read.
class LiteralReader final : public CallReader {
 public:
  explicit LiteralReader(CallStart call)
      : call_(std::move(call)), python_(call_.format->notation == Notation::kPython) {}

  Progress read(PendingText& text) override {
    while (!closers_.empty() && !text.empty() && (quote_.empty() ? read_structure(text) : read_string(text))) {
    }
    return {.name = std::exchange(call_.name, {}), .arguments = std::exchange(json_, {}), .ended = closers_.empty()};
  }

 private:
  // Each is false if it has to wait for more text.
  bool read_structure(PendingText& text) {
    for (const std::string_view quote :
         python_ ? std::vector<std::string_view>{R"(""")", "'''", "\"", "'"} : std::vector{call_.format->quote}) {
      if (!word_.empty()) break;
      if (text.may_become(quote)) return false;
      if (!text.skip(quote)) continue;
      quote_ = quote;
      add_item("\"");
      return true;
    }
    const char byte = text.view().front();
    // A tag here means that the model has left a bracket out.
    if (byte == '<') {
      while (!closers_.empty()) close();
      return true;
    }
    text.take(1);
    if ((byte == ':' || (byte == '=' && python_)) && awaits_key_) {
      if (!word_.empty()) add_item(dump_json(without_outer_space(std::exchange(word_, {}))));
      json_ += ": ";
      awaits_key_ = false;
    } else if (byte == ',') {
      end_word();
      owes_comma_ = true;
      awaits_key_ = closers_.back() == '}';
    } else if (byte == '{' || byte == '[' || byte == '(') {
      word_.clear();
      add_item(byte == '{' ? "{" : "[");
      closers_ += byte == '{' ? '}' : ']';
      awaits_key_ = byte == '{';
    } else if (byte == '}' || byte == ']' || byte == ')') {
      close();
    } else if (!word_.empty() || !is_blank(byte)) {
      word_ += byte;
    }
    return true;
  }

  bool read_string(PendingText& text) {
    const std::string stops{quote_.front(), python_ ? '\\' : quote_.front()};
    append_escaped(json_, text.take(text.view().find_first_of(stops)));
    if (text.empty() || text.may_become(quote_)) return false;
    if (python_ && text.view().starts_with('\\')) return read_escape(text);
    MarkupMatch::Outcome ends = MarkupMatch::Outcome::kNo;
    if (text.view().starts_with(quote_)) ends = follows_string(text.view().substr(quote_.size()), text.is_closed());
    if (ends == MarkupMatch::Outcome::kUnknown) return false;
    if (ends == MarkupMatch::Outcome::kNo) {
      append_escaped(json_, text.take(1));
    } else {
      text.take(std::exchange(quote_, {}).size());
      json_ += '"';
    }
    return true;
  }

  // Some templates do not escape the quotes in a string, so one ends it only before what may follow a string.
  MarkupMatch::Outcome follows_string(std::string_view text, bool ended) const {
    if (!python_ || call_.forced || quote_.size() > 1) return MarkupMatch::Outcome::kYes;
    static const std::vector<std::string_view> kAfterArgument{", {name}=",   ", )",       ") ]", ") <",
                                                              ") , {name}(", ") {name}(", "]<",  "<|"};
    static const std::vector<std::string_view> kAfterItem{",", ":", "]", "}", ")"};
    for (const std::string_view markup : closers_.size() == 1 ? kAfterArgument : kAfterItem) {
      if (const MarkupMatch next = match_after_space(markup, text, ended); !next.failed()) return next.outcome;
    }
    return MarkupMatch::Outcome::kNo;
  }

  bool read_escape(PendingText& text) {
    const std::string_view rest = text.view().substr(1);
    const size_t digits = rest.starts_with('u') ? 4 : (rest.starts_with('x') ? 2 : 0);
    if (rest.size() <= digits && !text.is_closed()) return false;
    const auto is_hex = [](unsigned char byte) { return std::isxdigit(byte) != 0; };
    if (digits > 0 && rest.size() > digits && std::ranges::all_of(rest.substr(1, digits), is_hex)) {
      json_ += fmt::format("\\u{:0>4}", text.take(digits + 2).substr(2));
    } else if (rest.starts_with('\'')) {
      json_ += text.take(2).back();
    } else if (rest.substr(0, 1).find_first_of("\"\\/bfnrt") == 0) {
      json_ += text.take(2);
    } else {
      append_escaped(json_, text.take(1));
    }
    return true;
  }

  void add_item(std::string_view start) {
    if (std::exchange(owes_comma_, false)) json_ += ", ";
    json_ += start;
  }

  void end_word() {
    if (!word_.empty()) add_item(typed_value(without_outer_space(std::exchange(word_, {})), {}));
  }

  void close() {
    end_word();
    owes_comma_ = awaits_key_ = false;
    json_ += closers_.back();
    closers_.pop_back();
  }

  CallStart call_;
  bool python_;
  std::string json_ = "{";  // not yet given out
  std::string closers_ = "}";
  std::string_view quote_;  // that ends the string being read
  std::string word_;        // a key, a number or a constant
  bool awaits_key_ = true;
  bool owes_comma_ = false;
};

std::optional<Json> json_value_of(std::string_view text) {
  try {
    return parse_json(text, "an argument");
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Templates print earlier values as Python does, and models copy them.
std::string from_python(std::string_view text) {
  if (text == "True" || text == "False") return text == "True" ? "true" : "false";
  if (text == "None") return "null";
  if (!text.starts_with('[') && !text.starts_with('{')) return {};
  constexpr std::string_view kStart = R"({"v": )";
  PendingText call;
  call.append(fmt::format("v={})", text));
  call.close();
  const CallReader::Progress read = literal_reader({.format = &call_format("pythonic"), .forced = true})->read(call);
  if (!read.ended || !call.empty() || !read.arguments.starts_with(kStart)) return {};
  return read.arguments.substr(kStart.size(), read.arguments.size() - kStart.size() - 1);
}

}  // namespace

std::unique_ptr<CallReader> literal_reader(CallStart call) { return std::make_unique<LiteralReader>(std::move(call)); }

void append_escaped(std::string& json, std::string_view text) {
  for (const char byte : text) {
    if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < ' ') {
      const std::string quoted = dump_json(std::string(1, byte));
      json.append(quoted, 1, quoted.size() - 2);
    } else {
      json += byte;
    }
  }
}

std::string typed_value(std::string_view text, const std::set<std::string>& types) {
  std::string json(without_outer_space(text));
  std::optional<Json> value = json_value_of(json);
  const bool may_be_container = types.contains("array") || types.contains("object");
  if (!value && (may_be_container || json.find_first_of("[{") != 0)) {
    json = from_python(json);
    value = json_value_of(json);
  }
  const bool fits = value && !value->is_string() &&
                    (types.contains(value->type_name()) || (value->is_number_integer() && types.contains("integer")) ||
                     !types.contains("string"));
  return fits ? json : dump_json(text);
}

}  // namespace estafet
