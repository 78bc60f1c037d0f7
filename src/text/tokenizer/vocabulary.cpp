#include "text/tokenizer/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/utf8.h"

namespace estafet::tokenizer {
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

Vocabulary::Vocabulary(StringList spellings, std::vector<TokenId> ids)
    : spellings_(std::move(spellings)), ids_(std::move(ids)), slots_(std::bit_ceil(2 * ids_.size() + 1), -1) {
  if (ids_.empty()) fail(ErrorKind::kInvalid, "vocab is missing or empty");
  entry_of_id_.resize(std::ranges::max(ids_) + 1, -1);
  for (int entry = 0; entry < count_of(ids_); ++entry) {
    if (std::exchange(slots_[slot_of(spellings_[entry])], entry) < 0) ++count_;
    entry_of_id_[ids_[entry]] = entry;
  }
}

size_t Vocabulary::slot_of(std::string_view spelling) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = checksum(spelling.data(), spelling.size()) & mask;
  while (slots_[slot] >= 0 && spellings_[slots_[slot]] != spelling) slot = (slot + 1) & mask;
  return slot;
}

TokenId Vocabulary::find(std::string_view spelling) const {
  const int32_t entry = slots_[slot_of(spelling)];
  return entry < 0 ? kNoToken : ids_[entry];
}

std::string_view Vocabulary::spelling(TokenId token) const {
  if (token < 0 || token >= id_limit() || entry_of_id_[token] < 0) return {};
  return spellings_[entry_of_id_[token]];
}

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

}  // namespace estafet::tokenizer
