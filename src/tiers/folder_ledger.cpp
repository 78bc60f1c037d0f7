#include "tiers/folder_ledger.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "tiers/entry_file.h"

namespace estafet {
namespace {

// Eviction lists the whole folder, so it frees this part of the limit beyond what is needed.
constexpr int64_t kSlackDivisor = 16;

struct LedgerRecord {
  uint64_t total = 0;
  uint64_t check = 0;
};

struct ListedEntry {
  std::pair<int64_t, int64_t> modified;
  int64_t bytes = 0;
  std::string name;
};

bool is_abandoned(const std::filesystem::path& draft) {
  const FileDescriptor file(open(draft.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  return file && (flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK);
}

}  // namespace

FolderLedger::FolderLedger(std::filesystem::path folder, int64_t limit)
    : folder_(std::move(folder)),
      limit_(limit),
      file_(open((folder_ / "ledger").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR)) {
  if (!file_) fail(ErrorKind::kUnavailable, "{}", system_error_text());
  // On a file system without locks, only the limit becomes inexact.
  while (flock(file_.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
  LedgerRecord record;
  if (pread(file_.get(), &record, sizeof record, 0) == sizeof record && record.check == mix64(record.total)) {
    total_ = static_cast<int64_t>(record.total);
  }
}

void FolderLedger::reserve(int64_t bytes) {
  if (total_ < 0 || total_ > limit_ - bytes) recount(bytes);
  if (total_ > limit_ - bytes) {
    fail(ErrorKind::kUnavailable, "max_bytes leaves no room for an entry of {} bytes", bytes);
  }
  save(total_ + bytes);
}

void FolderLedger::give_back(int64_t bytes) {
  if (bytes > 0) save(total_ - bytes);
}

void FolderLedger::recount(int64_t bytes) {
  std::vector<ListedEntry> entries;
  int64_t total = 0;
  for (const std::filesystem::directory_entry& item : std::filesystem::directory_iterator(folder_)) {
    const std::filesystem::path& path = item.path();
    const bool is_draft = path.extension() == kDraftExtension;
    struct stat status{};
    if ((!is_draft && path.extension() != kEntryExtension) || lstat(path.c_str(), &status) != 0) continue;
    if (is_draft && is_abandoned(path) && unlink(path.c_str()) == 0) continue;
    total += status.st_size;
    if (!is_draft) {
      entries.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, status.st_size, path.filename()});
    }
  }
  if (total > limit_ - bytes) {
    std::ranges::sort(entries, {}, &ListedEntry::modified);
    for (const ListedEntry& entry : entries) {
      if (total <= limit_ - limit_ / kSlackDivisor - bytes) break;
      if (unlink((folder_ / entry.name).c_str()) == 0 || errno == ENOENT) total -= entry.bytes;
    }
  }
  save(total);
}

void FolderLedger::save(int64_t total) {
  total_ = total;
  const LedgerRecord record{static_cast<uint64_t>(total), mix64(total)};
  if (pwrite(file_.get(), &record, sizeof record, 0) != sizeof record) {
    fail(ErrorKind::kUnavailable, "{}", system_error_text());
  }
}

}  // namespace estafet
