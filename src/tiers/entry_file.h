#pragma once

#include <cstdint>
#include <string>

#include "tiers/entry.h"

// An entry as a file, which docs/tiers.md describes. Any change to a file's name or bytes needs a new version.
namespace estafet {

inline constexpr uint64_t kEntryFileVersion = 1;
inline constexpr int64_t kEntryHeaderBytes = 56;
inline constexpr const char* kEntryExtension = ".kv";

std::string entry_file_name(const EntryKey& key);

// False, with errno set, if that failed.
bool write_entry_file(int file, const EntryKey& key, const Entry& entry);
// Null unless the file begins with that entry, unchanged.
EntryPtr read_entry_file(int file, const EntryKey& key, int64_t bytes);

}  // namespace estafet
