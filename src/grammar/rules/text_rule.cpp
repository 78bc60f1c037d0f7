#include "grammar/rules/text_rule.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/json.h"

// A path's `first` is 1 for as long as a barred text starts with its own.
namespace estafet::grammar {

TextRule::TextRule(Language language, TextStyle style, std::vector<std::string> reserved)
    : language_(std::move(language)), style_(std::move(style)), reserved_(std::move(reserved)) {
  std::erase_if(reserved_, [&](const std::string& text) { return !language_.holds({}, text); });
  std::ranges::sort(reserved_);
  count_ = at_most_many(language_.count_endings({}, kManyValues + std::ssize(reserved_)) - std::ssize(reserved_));
}

void TextRule::start(Run& run, const Next& next, const Barred& barred) const {
  const bool bars_any = !reserved_.empty() || (barred && !barred->empty());
  go_on(run, {.leaf = this, .next = next, .context = barred, .start = run.position(), .first = bars_any ? 1U : 0U});
}

void TextRule::take(Run& run, const Path& path, uint8_t byte) const {
  if (!style_.may_be_last && style_.exits->find(static_cast<char>(byte)) != std::string::npos &&
      !path.scanner.is_inside_character() && language_.may_end(path.scanner.place())) {
    const std::string_view text = run.text_since(path.start);
    if (const auto match = match_of(path, text.substr(0, text.size() - 1))) run.finish_before_last(path.next, *match);
  }
  Scanner scanner = path.scanner;
  if (!scanner.advance(language_, style_.escapes, byte)) return;
  go_on(run, {.leaf = this,
              .next = path.next,
              .context = path.context,
              .start = path.start,
              .first = path.first,
              .scanner = scanner});
}

void TextRule::go_on(Run& run, Path path) const {
  if (path.scanner.is_inside_character()) return run.wait(std::move(path));
  const Language::Place& place = path.scanner.place();
  if (may_run_out(path)) {
    const std::vector<std::string_view> endings = barred_after(path, decoded(run.text_since(path.start)));
    const int64_t barred =
        std::ranges::count_if(endings, [&](std::string_view ending) { return language_.holds(place, ending); });
    if (barred > 0 && language_.count_endings(place, barred) <= barred) return;
    path.first = barred > 0 ? 1 : 0;
  }
  if (style_.may_be_last && language_.may_end(place)) {
    if (const auto match = match_of(path, run.text_since(path.start))) run.finish(path.next, *match);
  }
  if (!style_.may_be_last || language_.may_advance(place, {0, kLastCharacter})) run.wait(std::move(path));
}

bool TextRule::may_run_out(const Path& path) const { return path.first != 0 && !language_.never_runs_out(); }

std::string TextRule::decoded(std::string_view text) const {
  return style_.escapes ? without_escapes(text) : std::string(text);
}

std::vector<std::string_view> TextRule::barred_after(const Path& path, std::string_view start) const {
  std::vector<std::string_view> endings;
  for (auto text = std::ranges::lower_bound(reserved_, start); text != reserved_.end() && text->starts_with(start);
       ++text) {
    endings.push_back(std::string_view(*text).substr(start.size()));
  }
  if (!path.context) return endings;
  for (const Value& value : *static_cast<const std::vector<Value>*>(path.context.get())) {
    const auto* text = value->get_ptr<const std::string*>();
    if (text != nullptr && text->starts_with(start)) endings.push_back(std::string_view(*text).substr(start.size()));
  }
  return endings;
}

std::optional<Match> TextRule::match_of(const Path& path, std::string_view text) const {
  if (path.first == 0 && !path.context) return Match{};
  std::string value = decoded(text);
  if (path.first != 0 && std::ranges::count(barred_after(path, value), "") > 0) return std::nullopt;
  return Match{.value = std::make_shared<const Json>(std::move(value))};
}

std::bitset<256> TextRule::doubtful_bytes(const Path& path, std::string_view text) const {
  std::bitset<256> bytes;
  if (!may_run_out(path)) return bytes;
  if (path.scanner.is_inside_character()) return bytes.set();
  for (const std::string_view ending : barred_after(path, decoded(text))) {
    if (!ending.empty()) bytes.set(static_cast<uint8_t>(ending.front()));
  }
  return bytes.set('\\');
}

}  // namespace estafet::grammar
