#include "tiers/entry_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>

#include "base/hash.h"

namespace estafet {
namespace {

struct EntryHeader {
  std::array<char, 8> magic{'E', 'S', 'T', 'A', 'F', 'E', 'T', '\n'};
  uint64_t version = kEntryFileVersion;
  EntryKey key;
  uint64_t arithmetic = 0;
  uint64_t bytes = 0;
  uint64_t sum = 0;

  bool operator==(const EntryHeader&) const = default;
};

static_assert(sizeof(EntryHeader) == kEntryHeaderBytes && std::endian::native == std::endian::little);

EntryHeader header_of(const EntryKey& key, const Entry& entry) {
  EntryHeader header{.key = key, .arithmetic = entry.arithmetic(), .bytes = entry.bytes().size()};
  header.sum = checksum(entry.bytes().data(), header.bytes, checksum(&header, sizeof header - sizeof header.sum));
  return header;
}

// `move` is read() or write().
bool move_all(auto move, int file, auto bytes) {
  while (!bytes.empty()) {
    const ssize_t moved = move(file, bytes.data(), bytes.size());
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    bytes = bytes.subspan(moved);
  }
  return true;
}

}  // namespace

std::string entry_file_name(const EntryKey& key) {
  return fmt::format("{:016x}{:016x}{}", key.high, key.low, kEntryExtension);
}

bool write_entry_file(int file, const EntryKey& key, const Entry& entry) {
  const EntryHeader header = header_of(key, entry);
  return move_all(::write, file, std::as_bytes(std::span(&header, 1))) && move_all(::write, file, entry.bytes());
}

EntryPtr read_entry_file(int file, const EntryKey& key, int64_t bytes) {
  EntryHeader header;
  if (!move_all(::read, file, std::as_writable_bytes(std::span(&header, 1)))) return nullptr;
  auto entry = std::make_shared<Entry>(bytes, header.arithmetic);
  return move_all(::read, file, entry->bytes()) && header == header_of(key, *entry) ? entry : nullptr;
}

}  // namespace estafet
