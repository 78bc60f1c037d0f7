#include "text/bpe/byte_alphabet.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cstdint>

#include "base/utf8.h"

namespace estafet::bpe {
namespace {

// Printable Latin-1 stands for itself; the other 68 bytes take the code points from 256 on.
struct ByteAlphabet {
  std::array<char32_t, 256> points{};
  std::array<int16_t, 256 + 68> bytes{};

  constexpr ByteAlphabet() {
    bytes.fill(-1);
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      points[byte] = printable ? byte : spare++;
      bytes[points[byte]] = static_cast<int16_t>(byte);
    }
  }
};

constexpr ByteAlphabet kByteAlphabet;

}  // namespace

void append_byte_level(std::string& spelling, std::string_view bytes) {
  for (const char byte : bytes) append_utf8(spelling, kByteAlphabet.points[static_cast<unsigned char>(byte)]);
}

std::optional<std::string> from_byte_level(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const char32_t point = pop_character(spelling);
    if (point >= kByteAlphabet.bytes.size() || kByteAlphabet.bytes[point] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteAlphabet.bytes[point]);
  }
  return bytes;
}

std::string fallback_spelling(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<char> from_fallback_spelling(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace estafet::bpe
