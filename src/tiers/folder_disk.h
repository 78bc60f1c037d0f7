#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <optional>

#include "tiers/disk.h"

namespace estafet {

// The `fs` tier: a file for each entry, in a folder that instances of any model and layout may share.
class FolderDisk final : public Disk {
 public:
  // Without a limit it takes a quarter of the file system. Throws kInvalid if `root` cannot be used.
  FolderDisk(const std::filesystem::path& root, std::optional<int64_t> limit);

  const std::filesystem::path& folder() const { return folder_; }
  int64_t limit() const { return limit_; }

  bool contains(const EntryKey& key) override;
  EntryPtr read(const EntryUse& use) override;
  bool write(const EntryUse& use, const Entry& entry) override;
  bool touch(const EntryUse& use) override;
  void tidy() override;

 private:
  std::filesystem::path path_of(const EntryKey& key) const;
  bool set_rank(const std::filesystem::path& path, Time rank) const;
  void write_and_rename(const EntryUse& use, const Entry& entry, const std::filesystem::path& temporary);
  void complain(std::string_view reason);

  std::filesystem::path folder_;
  int64_t limit_ = 0;
  // A rank is kept as the time of modification.
  Duration unix_offset_ = std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  std::atomic<Time> next_complaint_;
};

}  // namespace estafet
