#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "base/files.h"

namespace estafet {

// An open file of weights. Every failure is an Error that names it.
class BinaryFile {
 public:
  // Refuses anything but a regular file, and a Git LFS pointer.
  explicit BinaryFile(std::filesystem::path path);

  using Fetch = std::function<void(int64_t offset, int64_t size, void* destination)>;
  // A file on another machine.
  BinaryFile(std::filesystem::path name, int64_t size, Fetch fetch);
  bool is_remote() const { return fetch_ != nullptr; }

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  // Throws if the file is shorter.
  void require_size(int64_t needed) const;

  // Any thread may call this.
  void read(int64_t offset, int64_t size, void* destination) const;

 private:
  std::filesystem::path path_;
  FileDescriptor descriptor_;
  int64_t size_ = 0;
  Fetch fetch_;
};

}  // namespace estafet
