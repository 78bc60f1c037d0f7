#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace estafet {

// The pieces between separators, empty ones included, so there is always at least one.
inline std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char letter : text) {
    if (letter == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += letter;
    }
  }
  return pieces;
}

}  // namespace estafet
