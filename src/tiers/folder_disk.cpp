#include "tiers/folder_disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "tiers/entry_file.h"

namespace estafet {
namespace {

constexpr int64_t kLimitIfSizeIsUnknown = int64_t{16} << 30U;
constexpr Duration kComplaintInterval = std::chrono::minutes(1);

// False, with errno set, if that failed.
bool make_private_folders(const std::filesystem::path& folder) {
  if (mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST) return true;
  if (errno != ENOENT || !folder.has_relative_path() || !make_private_folders(folder.parent_path())) return false;
  return mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST;
}

// A full disk is no reason not to serve.
void prepare_folder(const std::filesystem::path& folder) {
  const bool made = make_private_folders(folder);
  if (!made && (errno == ENOSPC || errno == EDQUOT)) return;
  struct stat status{};
  if (!made || stat((folder / ".").c_str(), &status) != 0) {
    fail(ErrorKind::kInvalid, "cannot make the folder {}: {}; choose another root_dir", folder.string(),
         system_error_text());
  }
  if (status.st_uid != geteuid()) {
    fail(ErrorKind::kInvalid, "{} belongs to another user, who could change answers; choose another root_dir",
         folder.string());
  }
}

int64_t default_limit(const std::filesystem::path& folder) {
  struct statvfs system{};
  if (statvfs(folder.c_str(), &system) != 0 || system.f_blocks == 0) return kLimitIfSizeIsUnknown;
  return static_cast<int64_t>(system.f_blocks / 4 * system.f_frsize);
}

int64_t size_or_zero(const std::filesystem::path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

void require_success(bool success) {
  if (!success) fail(ErrorKind::kUnavailable, "{}", system_error_text());
}

// A file that is being written. Its writer holds a lock on it, so one without a lock is a dead process's.
constexpr const char* kTemporaryExtension = ".tmp";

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

bool is_abandoned(const std::filesystem::path& temporary) {
  const FileDescriptor file(open(temporary.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  return file && (flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK);
}

FolderLedger::FolderLedger(std::filesystem::path folder, int64_t limit)
    : folder_(std::move(folder)),
      limit_(limit),
      file_(open((folder_ / "ledger").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR)) {
  require_success(file_.get() >= 0);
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
    const bool is_temporary = path.extension() == kTemporaryExtension;
    struct stat status{};
    if ((!is_temporary && path.extension() != kEntryExtension) || lstat(path.c_str(), &status) != 0) continue;
    if (is_temporary && is_abandoned(path) && unlink(path.c_str()) == 0) continue;
    total += status.st_size;
    if (!is_temporary) {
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
  require_success(pwrite(file_.get(), &record, sizeof record, 0) == sizeof record);
}

}  // namespace

FolderDisk::FolderDisk(const std::filesystem::path& root, std::optional<int64_t> limit)
    : folder_(std::filesystem::absolute(root) / fmt::format("estafet-kv-v{}", kEntryFileVersion)) {
  prepare_folder(folder_);
  limit_ = limit ? *limit : default_limit(folder_);
}

bool FolderDisk::contains(const EntryKey& key) { return access(path_of(key).c_str(), F_OK) == 0; }

EntryPtr FolderDisk::read(const EntryUse& use) {
  const std::filesystem::path path = path_of(use.key);
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return nullptr;
  if (S_ISREG(status.st_mode) && status.st_uid == geteuid() && status.st_size == kEntryHeaderBytes + use.bytes) {
    if (EntryPtr entry = read_entry_file(file.get(), use.key, use.bytes)) return entry;
  }
  complain(fmt::format("{} is damaged, and is removed", path.filename().string()));
  unlink(path.c_str());
  return nullptr;
}

bool FolderDisk::write(const EntryUse& use, const Entry& entry) {
  const std::filesystem::path temporary = folder_ / (random_hex(32) + kTemporaryExtension);
  try {
    write_and_rename(use, entry, temporary);
    return true;
  } catch (const std::exception& error) {
    unlink(temporary.c_str());
    complain(fmt::format("cannot store KV: {}", error.what()));
    return false;
  }
}

// Nothing is synced: the checksum finds what a power cut tears.
void FolderDisk::write_and_rename(const EntryUse& use, const Entry& entry, const std::filesystem::path& temporary) {
  const int64_t size = kEntryHeaderBytes + use.bytes;
  if (size > limit_) fail(ErrorKind::kTooLarge, "an entry of {} bytes is past max_bytes", size);
  require_success(make_private_folders(folder_));
  FileDescriptor file;
  {
    FolderLedger ledger(folder_, limit_);
    ledger.reserve(size);
    file = FileDescriptor(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    require_success(file && ftruncate(file.get(), size) == 0);
    flock(file.get(), LOCK_EX | LOCK_NB);
  }
  require_success(write_entry_file(file.get(), use.key, entry));
  set_rank(temporary, use.rank);

  FolderLedger ledger(folder_, limit_);
  const std::filesystem::path path = path_of(use.key);
  const int64_t replaced = size_or_zero(path);
  require_success(rename(temporary.c_str(), path.c_str()) == 0);
  ledger.give_back(replaced);
}

bool FolderDisk::touch(const EntryUse& use) { return set_rank(path_of(use.key), use.rank) || errno != ENOENT; }

void FolderDisk::tidy() {
  try {
    if (!std::filesystem::is_empty(folder_)) FolderLedger(folder_, limit_).recount(0);
  } catch (const std::exception& error) {
    complain(fmt::format("cannot tidy it: {}", error.what()));
  }
}

std::filesystem::path FolderDisk::path_of(const EntryKey& key) const { return folder_ / entry_file_name(key); }

bool FolderDisk::set_rank(const std::filesystem::path& path, Time rank) const {
  const std::chrono::nanoseconds since_epoch = rank.time_since_epoch() + unix_offset_;
  const timespec time{.tv_sec = since_epoch / std::chrono::seconds(1),
                      .tv_nsec = (since_epoch % std::chrono::seconds(1)).count()};
  return utimensat(AT_FDCWD, path.c_str(), std::array{time, time}.data(), AT_SYMLINK_NOFOLLOW) == 0;
}

void FolderDisk::complain(std::string_view reason) {
  const Time now = Clock::now();
  if (Time due = next_complaint_;
      due <= now && next_complaint_.compare_exchange_strong(due, now + kComplaintInterval)) {
    log_warning("The fs tier in {}: {}. Requests compute what it lacks", folder_.string(), reason);
  }
}

}  // namespace estafet
