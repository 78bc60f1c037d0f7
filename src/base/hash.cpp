#include "base/hash.h"

#include <openssl/sha.h>
#include <sys/random.h>

#include "base/error.h"

namespace estafet {

Sha256 sha256(std::string_view bytes) {
  Sha256 digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return digest;
}

std::string to_hex(std::span<const uint8_t> bytes) {
  std::string text;
  for (const uint8_t byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

uint64_t random_uint64() {
  uint64_t value = 0;
  ESTAFET_CHECK(getentropy(&value, sizeof value) == 0);
  return value;
}

std::string random_hex(size_t digits) {
  std::string text;
  while (text.size() < digits) text += fmt::format("{:016x}", random_uint64());
  text.resize(digits);
  return text;
}

}  // namespace estafet
