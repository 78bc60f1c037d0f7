#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "base/json.h"
#include "text/output/call_reader.h"
#include "text/output/markup.h"

namespace estafet {
namespace {

// Reads Notation::kTags. Strings are passed on as they arrive, and other values once they have ended.
class TagReader final : public CallReader {
 public:
  explicit TagReader(CallStart call) : call_(std::move(call)), format_(*call_.format) {
    for (const std::string_view markup : {format_.key, format_.value_end, format_.tail, format_.close}) {
      first_bytes_ += first_text_of(markup).substr(0, 1);
    }
    if (format_.value_end.starts_with('\n')) first_bytes_ += '\n';
  }

  Progress read(PendingText& text) override {
    Progress progress;
    while (!progress.ended && step(text, progress)) {
    }
    return progress;
  }

 private:
  enum class State : uint8_t { kBetween, kValueStart, kValue };
  using Outcome = MarkupMatch::Outcome;

  // False if it has to wait for more text.
  bool step(PendingText& text, Progress& progress) {
    if (state_ == State::kBetween) return read_between(text, progress);
    if (state_ == State::kValue) return read_value(text, progress);
    if (text.empty()) return false;
    if (format_.key.ends_with('\n')) text.skip("\n");
    state_ = State::kValue;
    return true;
  }

  MarkupMatch match_call_end(std::string_view text, bool ended) const {
    const MarkupMatch tail = match_markup(format_.tail, text, ended);
    return tail.failed() ? match_markup(format_.close, text, ended) : tail;
  }

  bool read_between(PendingText& text, Progress& progress) {
    text.take_space();
    const MarkupMatch key = match_markup(format_.key, text.view(), text.is_closed());
    const MarkupMatch end = key.found() ? MarkupMatch() : match_call_end(text.view(), text.is_closed());
    if (!key.found() && !end.found()) {
      if (text.empty() || key.is_unknown() || end.is_unknown()) return false;
      progress.ended = !announced_;
      if (announced_) text.take(1);
      return true;
    }
    if (!std::exchange(announced_, true)) progress.name = call_.name;
    if (end.found()) {
      progress.arguments += keys_.empty() ? "{}" : "}";
      progress.ended = true;
      return true;
    }
    text.take(key.length);
    types_ = call_.parameters.property(key.key).types();
    if (key.type == "string") types_ = {"string"};
    if (!key.type.empty() && key.type != "string") types_.erase("string");
    progress.arguments +=
        fmt::format("{}{}: {}", keys_.empty() ? "{" : ", ", dump_json(key.key), is_text() ? "\"" : "");
    keys_.insert(key.key);
    state_ = State::kValueStart;
    return true;
  }

  bool read_value(PendingText& text, Progress& progress) {
    add(text.take(text.view().find_first_of(first_bytes_)), progress);
    if (text.empty()) return false;
    const MarkupMatch end = match_value_end(text.view(), text.is_closed());
    if (end.is_unknown()) return false;
    if (!end.found()) {
      add(text.take(1), progress);
      return true;
    }
    text.take(end.length);
    progress.arguments += is_text() ? "\"" : typed_value(std::exchange(value_, {}), types_);
    state_ = State::kBetween;
    return true;
  }

  void add(std::string_view piece, Progress& progress) {
    if (is_text()) {
      append_escaped(progress.arguments, piece);
    } else {
      value_ += piece;
    }
  }

  // A value may contain its own end tag, and a model may leave that tag out, so the text that follows decides.
  MarkupMatch match_value_end(std::string_view text, bool ended) const {
    const size_t newline = format_.value_end.starts_with('\n') && text.starts_with('\n') ? 1 : 0;
    text.remove_prefix(newline);
    MarkupMatch end = match_markup(format_.value_end, text, ended);
    if (call_.forced) {
      if (newline == 0 && format_.value_end.starts_with('\n')) return {};
    } else if (end.found()) {
      end.outcome = follows_value(text.substr(end.length), ended);
    } else if (!end.is_unknown()) {
      end = {.outcome = stands_for_value_end(text, ended)};
    }
    end.length += newline;
    return end;
  }

  Outcome follows_value(std::string_view text, bool ended) const {
    const MarkupMatch key = match_after_space(format_.key, text, ended);
    if (key.found()) return keys_.contains(key.key) ? Outcome::kNo : Outcome::kYes;
    for (const MarkupMatch& next :
         {key, match_after_space(format_.tail, text, ended), match_after_space(format_.close, text, ended)}) {
      if (!next.failed()) return next.is_cut() ? Outcome::kYes : next.outcome;
    }
    return Outcome::kNo;
  }

  // Whether the text starts another of the tool's parameters, or ends the call.
  Outcome stands_for_value_end(std::string_view text, bool ended) const {
    const MarkupMatch key = match_markup(format_.key, text, ended);
    if (key.found()) {
      return !keys_.contains(key.key) && call_.parameters.may_list(key.key) ? Outcome::kYes : Outcome::kNo;
    }
    const MarkupMatch end = match_markup(format_.tail.empty() ? format_.close : format_.tail, text, ended);
    if (!end.found()) return key.is_unknown() || end.is_unknown() ? Outcome::kUnknown : Outcome::kNo;
    for (const std::string_view markup : {format_.close, format_.opens.front(), format_.heads.front()}) {
      const MarkupMatch next =
          starts_with_tag(markup) ? match_after_space(markup, text.substr(end.length), ended) : MarkupMatch();
      if (!next.failed()) return next.is_cut() ? Outcome::kYes : next.outcome;
    }
    return Outcome::kNo;
  }

  bool is_text() const { return types_.size() == 1 && types_.contains("string"); }

  CallStart call_;
  const CallFormat& format_;
  std::string first_bytes_;  // of all that may end a value
  State state_ = State::kBetween;
  bool announced_ = false;
  std::set<std::string> keys_;
  std::string value_;
  std::set<std::string> types_;  // of the value being read
};

// Reads Notation::kElements. Only the schema, or else the name "item", tells a list from an object, so the arguments
// wait for the call's end.
class ElementReader final : public CallReader {
 public:
  explicit ElementReader(CallStart call) : call_(std::move(call)), format_(*call_.format) {}

  Progress read(PendingText& text) override {
    const auto [piece, marker] = text.take_through({first_text_of(format_.tail), first_text_of(format_.close)});
    body_ += piece;
    Progress progress{.name = std::exchange(call_.name, {}), .ended = !marker.empty()};
    std::string_view body = body_;
    if (progress.ended) progress.arguments = read_children(body, call_.parameters, 0);
    return progress;
  }

 private:
  static constexpr int kMaxDepth = 64;

  MarkupMatch match_child(std::string_view text) const {
    const MarkupMatch child = match_after_space(format_.key, text, /*ended=*/true);
    return child.key.starts_with('/') ? MarkupMatch() : child;
  }

  std::string read_children(std::string_view& text, const SchemaView& schema, int depth) const {
    const std::set<std::string> types = schema.types();
    const bool only_object = types.contains("object") && !types.contains("array");
    const bool is_list = depth > 0 && !only_object && match_child(text).key == "item";
    std::vector<std::string> members;
    for (MarkupMatch child; (child = match_child(text)).found();) {
      text.remove_prefix(child.length);
      const std::string value =
          read_content(text, is_list ? schema.item(members.size()) : schema.property(child.key), depth + 1);
      members.push_back(is_list ? value : fmt::format("{}: {}", dump_json(child.key), value));
      if (const MarkupMatch end = match_after_space(format_.value_end, text, /*ended=*/true); end.found()) {
        text.remove_prefix(end.length);
      }
    }
    return fmt::format("{}{}{}", is_list ? '[' : '{', fmt::join(members, ", "), is_list ? ']' : '}');
  }

  std::string read_content(std::string_view& text, const SchemaView& schema, int depth) const {
    if (depth < kMaxDepth && match_child(text).found()) return read_children(text, schema, depth);
    const std::string_view value = text.substr(0, text.find(first_text_of(format_.value_end)));
    text.remove_prefix(value.size());
    const std::set<std::string> types = schema.types();
    if (value.empty() && !types.contains("string") && types.contains("array")) return "[]";
    if (value.empty() && !types.contains("string") && types.contains("object")) return "{}";
    return typed_value(value, types);
  }

  CallStart call_;
  const CallFormat& format_;
  std::string body_;
};

}  // namespace

std::unique_ptr<CallReader> tag_reader(CallStart call) { return std::make_unique<TagReader>(std::move(call)); }

std::unique_ptr<CallReader> element_reader(CallStart call) { return std::make_unique<ElementReader>(std::move(call)); }

}  // namespace estafet
