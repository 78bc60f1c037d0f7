#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace estafet {

// In the standard alphabet, with padding.
std::string to_base64(std::span<const std::byte> bytes);

// Empty unless `text` is in the standard alphabet, without white space. The padding may be missing.
std::optional<std::string> from_base64(std::string_view text);

// Decodes a part of a URL. A percent sign without two hex digits after it stays as it is.
std::string percent_decoded(std::string_view text);

}  // namespace estafet
