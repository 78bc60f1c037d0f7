#include <cstdint>
#include <set>
#include <utility>

#include "base/json.h"
#include "text/output/call_reader.h"
#include "text/output/markup.h"
#include "text/output/value_text.h"

namespace estafet {
namespace {

// Strings stream, and other values wait for their end.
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

  // A value may hold its own end tag, and a model may leave that tag out. What follows tells.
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

}  // namespace

std::unique_ptr<CallReader> tag_reader(CallStart call) { return std::make_unique<TagReader>(std::move(call)); }

}  // namespace estafet
