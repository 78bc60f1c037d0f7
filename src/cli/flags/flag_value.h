#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cli/flags/flags.h"

namespace estafet {

// Each is empty unless the whole text is such a value.
std::optional<bool> parse_boolean(std::string_view text);  // true, yes, on, 1 and their opposites, in any case
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<int64_t> parse_size(std::string_view text);
std::optional<double> parse_number(std::string_view text);  // finite

// The one spelling that Flags keeps for a value. Throws an Error that names the flag and says what it takes.
std::string canonical_value(const Flag& flag, std::string_view text);

}  // namespace estafet
