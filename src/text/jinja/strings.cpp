#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "base/utf8.h"
#include "text/jinja/sandbox.h"

namespace estafet::jinja {
namespace {

utf8proc_category_t category_of(char32_t point) { return utf8proc_category(static_cast<int32_t>(point)); }

bool is_upper(char32_t point) { return category_of(point) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t point) { return category_of(point) == UTF8PROC_CATEGORY_LL; }
bool is_cased(char32_t point) { return is_upper(point) || is_lower(point); }

bool is_line_break(char32_t point) {
  return (point >= '\n' && point <= '\r') || (point >= 0x1c && point <= 0x1e) || point == 0x85 || point == 0x2028 ||
         point == 0x2029;
}

template <typename Predicate>
std::string_view strip_while(std::string_view text, Side side, Predicate strips) {
  for (auto rest = text; side != Side::kRight && !rest.empty() && strips(pop_character(rest));) text = rest;
  for (auto rest = text; side != Side::kLeft && !rest.empty() && strips(pop_last_character(rest));) text = rest;
  return text;
}

void append_upper(std::string& text, char32_t point) {
  if (point == U'ß') {
    text += "SS";
  } else {
    append_utf8(text, static_cast<char32_t>(utf8proc_toupper(static_cast<int32_t>(point))));
  }
}

void append_lower(std::string& text, char32_t point, bool after_letter, std::string_view rest) {
  if (point == U'İ') {
    text += "i\u0307";
  } else if (point == U'Σ' && after_letter && (rest.empty() || !is_cased(pop_character(rest)))) {
    text += "ς";
  } else {
    append_utf8(text, static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(point))));
  }
}

}  // namespace

bool is_space(char32_t point) {
  if (point == ' ' || point == '\t' || point == 0x1f || is_line_break(point)) return true;
  return point > 0x7f && category_of(point) == UTF8PROC_CATEGORY_ZS;
}

bool is_letter(char32_t point) {
  return category_of(point) >= UTF8PROC_CATEGORY_LU && category_of(point) <= UTF8PROC_CATEGORY_LO;
}

bool is_decimal(char32_t point) { return category_of(point) == UTF8PROC_CATEGORY_ND; }

bool is_alphanumeric(char32_t point) {
  return is_letter(point) || (category_of(point) >= UTF8PROC_CATEGORY_ND && category_of(point) <= UTF8PROC_CATEGORY_NO);
}

bool is_printable(char32_t point) {
  if (point < 0x7f) return point >= ' ';
  return category_of(point) != UTF8PROC_CATEGORY_CN && category_of(point) < UTF8PROC_CATEGORY_ZS;
}

std::string_view strip_spaces(std::string_view text, Side side) { return strip_while(text, side, is_space); }

std::string_view strip(Sandbox& sandbox, std::string_view text, Side side, std::optional<std::string_view> characters) {
  return strip_while(text, side, [&](char32_t point) {
    sandbox.step();
    if (!characters) return is_space(point);
    std::string encoded;
    append_utf8(encoded, point);
    return find_first(sandbox, *characters, encoded) != std::string_view::npos;
  });
}

size_t offset_of_character(Sandbox& sandbox, std::string_view text, int64_t index) {
  std::string_view rest = text;
  for (int64_t left = index; left > 0 && !rest.empty(); --left) pop_character(rest);
  for (int64_t left = index; left < 0 && !rest.empty(); ++left) pop_last_character(rest);
  sandbox.decode(text.size() - rest.size());
  return index < 0 ? rest.size() : text.size() - rest.size();
}

int64_t character_count(Sandbox& sandbox, std::string_view text) {
  sandbox.scan(text.size());
  return static_cast<int64_t>(count_characters(text));
}

Items characters_of(Sandbox& sandbox, std::string_view text) {
  std::vector<Value> characters;
  while (!text.empty()) {
    const size_t length = decode_utf8(text).length;
    sandbox.push(characters, Value::string(text.substr(0, length)));
    text.remove_prefix(length);
  }
  return sandbox.items(characters);
}

size_t find_first(Sandbox& sandbox, std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (part.size() > text.size()) return std::string_view::npos;
  // Unlike string_view::find, memmem is linear on repetitive text.
  const auto* found = static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  const size_t position = found != nullptr ? static_cast<size_t>(found - text.data()) : std::string_view::npos;
  sandbox.scan(2 * (std::min(position, text.size()) + part.size()));
  return position;
}

size_t find_last(Sandbox& sandbox, std::string_view text, std::string_view part) {
  if (part.empty()) return text.size();
  size_t last = std::string_view::npos;
  for (size_t from = 0;; from = last + 1) {
    const size_t found = find_first(sandbox, text.substr(from), part);
    if (found == std::string_view::npos) return last;
    last = from + found;
  }
}

Value replace(Sandbox& sandbox, std::string_view text, std::string_view from, std::string_view to, int64_t count) {
  MarkedText result;
  for (int64_t done = 0; done != count; ++done) {
    size_t found = find_first(sandbox, text, from);
    // The empty string is found once between each two characters.
    if (from.empty() && done > 0) found = text.empty() ? std::string_view::npos : decode_utf8(text).length;
    if (found == std::string_view::npos) break;
    sandbox.append(result, text.substr(0, found));
    sandbox.append(result, to);
    text.remove_prefix(found + from.size());
  }
  if (result.text.empty()) return Value::string(text);
  sandbox.append(result, text);
  return sandbox.string(result);
}

std::vector<Value> split_lines(Sandbox& sandbox, std::string_view text, bool keep_ends) {
  sandbox.decode(text.size());
  std::vector<Value> lines;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = text.size() - rest.size();
    const char32_t point = pop_character(rest);
    if (!is_line_break(point)) continue;
    if (point == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    sandbox.push(lines, Value::string(text.substr(0, keep_ends ? text.size() - rest.size() : length)));
    text = rest;
  }
  if (!text.empty()) lines.push_back(Value::string(text));
  return lines;
}

Value change_case(Sandbox& sandbox, std::string_view text, LetterCase letter_case) {
  sandbox.step(text.size());
  const std::string_view source = text;
  std::string result;
  for (bool after_letter = false; !text.empty();) {
    const char32_t point = pop_character(text);
    if (letter_case == LetterCase::kUpper || (letter_case == LetterCase::kCapitalized && result.empty()) ||
        (letter_case == LetterCase::kTitle && !after_letter)) {
      append_upper(result, point);
    } else {
      append_lower(result, point, after_letter, text);
    }
    after_letter = is_cased(point);
  }
  return sandbox.trust_like(sandbox.string(result), source);
}

bool has_only_case(Sandbox& sandbox, std::string_view text, bool upper) {
  sandbox.decode(text.size());
  bool found = false;
  while (!text.empty()) {
    const char32_t point = pop_character(text);
    if (!is_cased(point)) continue;
    if (is_upper(point) != upper) return false;
    found = true;
  }
  return found;
}

Value pad(Sandbox& sandbox, std::string_view text, int64_t width, std::string_view fill, Side side) {
  const int64_t length = character_count(sandbox, text);
  const int64_t missing = std::max(width, length) - length;
  int64_t left = side == Side::kLeft ? missing : 0;
  if (side == Side::kBoth) left = missing / 2 + (missing % 2) * (width % 2);
  MarkedText result;
  sandbox.append_repeated(result.text, fill, left);
  sandbox.append(result, text);
  sandbox.append_repeated(result.text, fill, missing - left);
  return sandbox.string(result);
}

Value escape_html(Sandbox& sandbox, const Value& text) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kEntities{
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&#34;"}, {"'", "&#39;"}}};
  if (text.flavor() == Flavor::kMarkup) return text;
  std::string_view escaped = text.as_string();
  for (const auto& [character, entity] : kEntities) {
    escaped = replace(sandbox, escaped, character, entity, -1).as_string();
  }
  return Value::string(escaped, Flavor::kMarkup);
}

}  // namespace estafet::jinja
