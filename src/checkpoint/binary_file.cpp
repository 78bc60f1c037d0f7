#include "checkpoint/binary_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace estafet {

static_assert(std::endian::native == std::endian::little, "weights are read without swapping bytes");

// O_NONBLOCK keeps a named pipe from blocking the open.
BinaryFile::BinaryFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!descriptor_ || fstat(descriptor_.get(), &status) != 0) {
    const ErrorKind kind = errno == ENOENT ? ErrorKind::kNotFound : ErrorKind::kUnavailable;
    fail(kind, "cannot open {}: {}", path_.string(), system_error_text());
  }
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::kInvalid, "{} is not a regular file", path_.string());
  size_ = status.st_size;

  constexpr std::string_view kPointerStart = "version ";
  std::string start(std::min<int64_t>(size_, kPointerStart.size()), '\0');
  read(0, std::ssize(start), start.data());
  if (start == kPointerStart) {
    fail(ErrorKind::kInvalid, "{} is a Git LFS pointer, not the weights; run `git lfs pull`", path_.string());
  }
}

BinaryFile::BinaryFile(std::filesystem::path name, int64_t size, Fetch fetch)
    : path_(std::move(name)), size_(size), fetch_(std::move(fetch)) {}

void BinaryFile::require_size(int64_t needed) const {
  if (needed <= size_) return;
  fail(ErrorKind::kInvalid, "{} is truncated: it has {} bytes and needs at least {}; delete it and download it again",
       path_.string(), size_, needed);
}

void BinaryFile::read(int64_t offset, int64_t size, void* destination) const {
  if (fetch_) return fetch_(offset, size, destination);
  for (int64_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor_.get(), static_cast<char*>(destination) + done, size - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(ErrorKind::kUnavailable, "cannot read {}: {}", path_.string(), system_error_text());
    if (count == 0) fail(ErrorKind::kInvalid, "{} was truncated while it was being read", path_.string());
    done += count;
  }
}

}  // namespace estafet
