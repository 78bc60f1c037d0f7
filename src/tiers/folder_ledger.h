#pragma once

#include <cstdint>
#include <filesystem>

#include "base/files.h"

namespace estafet {

// A file that is being written. Its writer holds a lock on it, so one without a lock is a dead process's.
inline constexpr const char* kDraftExtension = ".tmp";

// The count of a folder's bytes, which all that write there share. They add and rename files only while they have this
// object, which locks the count. A crash or a deleted file leaves it too high, until the next recount.
class FolderLedger {
 public:
  // Waits for the lock. Throws kUnavailable.
  FolderLedger(std::filesystem::path folder, int64_t limit);

  // Evicts what it must.
  void reserve(int64_t bytes);
  void give_back(int64_t bytes);
  // Counts the files afresh, and evicts those of the lowest rank unless `bytes` more fit.
  void recount(int64_t bytes);

 private:
  void save(int64_t total);

  std::filesystem::path folder_;
  int64_t limit_;
  FileDescriptor file_;
  int64_t total_ = -1;  // if it is not known
};

}  // namespace estafet
