#pragma once

#include <string_view>

#include "grammar/strings/language.h"

namespace estafet::grammar {

// The strings of a schema's `format`, or null for a format that is only an annotation.
const TextSet* find_string_format(std::string_view name);

}  // namespace estafet::grammar
