#pragma once

#include <span>
#include <string>
#include <string_view>

namespace estafet {

// "; did you mean X?" for the candidate most like `word`, or empty if none is close.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

}  // namespace estafet
