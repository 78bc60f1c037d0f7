#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace estafet {

// Each is empty unless the whole text is such a value.
std::optional<bool> parse_boolean(std::string_view text);  // true, yes, on, 1 and their opposites, in any case
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<int64_t> parse_size(std::string_view text);
std::optional<double> parse_number(std::string_view text);  // finite

// The pieces between separators, empty ones included, so there is always at least one.
std::vector<std::string> split(std::string_view text, char separator);

// "; did you mean X?" for the candidate most like `word`, or empty if none is close.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

}  // namespace estafet
