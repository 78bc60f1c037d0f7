#pragma once

#include <filesystem>
#include <string>
#include <utility>

namespace estafet {

// Owns a file descriptor.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

// True for a broken link too, so that reading it reports the damage.
bool is_present(const std::filesystem::path& path);

// A whole text file as UTF-8 with LF line ends, whether it was saved with a BOM, with CRLF or as UTF-16.
// Throws an Error that names the file.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace estafet
