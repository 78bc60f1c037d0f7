#include "base/encodings.h"

#include <curl/curl.h>
#include <openssl/evp.h>

#include <cstdint>
#include <memory>
#include <new>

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
  // The library would take a length of 0 to mean that the text ends with a zero.
  if (text.empty()) return {};
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> bytes(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size), curl_free);
  if (!bytes) throw std::bad_alloc();
  return {bytes.get(), static_cast<size_t>(size)};
}

}  // namespace estafet
