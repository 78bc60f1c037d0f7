#include "base/encodings.h"

#include <openssl/evp.h>

#include <charconv>
#include <cstdint>

#include "base/types.h"

namespace estafet {

std::string to_base64(std::span<const std::byte> bytes) {
  // The library adds a zero, which a string has room for.
  std::string text(4 * ceil_div<size_t>(bytes.size(), 3), '\0');
  EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), reinterpret_cast<const uint8_t*>(bytes.data()),
                  count_of(bytes));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string digits(text.substr(0, text.find_last_not_of('=') + 1));
  const size_t count = digits.size();
  if (count % 4 == 1 || digits.find('=') != std::string::npos) return std::nullopt;
  // The library takes only whole groups of four. It skips white space at either end, which shows as a short result.
  digits.resize(round_up<size_t>(count, 4), 'A');
  std::string bytes(digits.size() / 4 * 3, '\0');
  const int decoded = EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()),
                                      reinterpret_cast<const uint8_t*>(digits.data()), count_of(digits));
  if (decoded != count_of(bytes)) return std::nullopt;
  bytes.resize(count * 3 / 4);
  return bytes;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  decoded.reserve(text.size());
  for (size_t at = 0; at < text.size(); ++at) {
    const char* digits = text.data() + at + 1;
    uint8_t byte = 0;
    const bool escaped =
        text[at] == '%' && at + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escaped ? static_cast<char>(byte) : text[at];
    if (escaped) at += 2;
  }
  return decoded;
}

}  // namespace estafet
