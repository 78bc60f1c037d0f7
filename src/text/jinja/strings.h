#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

// Python's rules for text. Positions are in bytes unless a name says otherwise.
namespace estafet::jinja {

class Sandbox;

enum class Side : uint8_t { kLeft, kRight, kBoth };
enum class LetterCase : uint8_t { kLower, kUpper, kCapitalized, kTitle };

bool is_space(char32_t point);
bool is_letter(char32_t point);
bool is_decimal(char32_t point);
bool is_alphanumeric(char32_t point);
bool is_printable(char32_t point);

// Nothing unless all of `text` is a number that fits.
template <typename Number, typename... Base>
std::optional<Number> to_number(std::string_view text, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::string_view strip_spaces(std::string_view text, Side side);
// Strips white space if there are no `characters`.
std::string_view strip(Sandbox& sandbox, std::string_view text, Side side, std::optional<std::string_view> characters);

// Where a character starts. A negative index counts from the end, and one past either end gives that end.
size_t offset_of_character(Sandbox& sandbox, std::string_view text, int64_t index);
int64_t character_count(Sandbox& sandbox, std::string_view text);
Items characters_of(Sandbox& sandbox, std::string_view text);

// Each returns npos if `part` is absent.
size_t find_first(Sandbox& sandbox, std::string_view text, std::string_view part);
size_t find_last(Sandbox& sandbox, std::string_view text, std::string_view part);

// A negative count replaces all.
Value replace(Sandbox& sandbox, std::string_view text, std::string_view from, std::string_view to, int64_t count);
std::vector<Value> split_lines(Sandbox& sandbox, std::string_view text, bool keep_ends);
Value change_case(Sandbox& sandbox, std::string_view text, LetterCase letter_case);
// Whether `text` has cased letters, and all are in upper case, or all in lower case.
bool has_only_case(Sandbox& sandbox, std::string_view text, bool upper);
// Fills `side` up to `width` characters.
Value pad(Sandbox& sandbox, std::string_view text, int64_t width, std::string_view fill, Side side);
// A markup string is returned as it is.
Value escape_html(Sandbox& sandbox, const Value& text);

}  // namespace estafet::jinja
