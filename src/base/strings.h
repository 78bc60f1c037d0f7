#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace estafet {

// Empty unless all of `text` is a decimal number that fits: no space, no plus sign.
template <typename Number>
std::optional<Number> parse_exactly(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

// Changes only ASCII letters.
inline std::string to_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace estafet
