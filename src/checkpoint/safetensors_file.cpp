#include "checkpoint/safetensors_file.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/weight_files.h"

namespace estafet {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are read without swapping bytes");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr uint64_t kMaxExtent = uint64_t{1} << 56U;

std::optional<DType> parse_stored_dtype(std::string_view name) {
  if (name == "F32") return DType::kFloat32;
  if (name == "BF16") return DType::kBFloat16;
  if (name == "F16") return DType::kFloat16;
  return {};
}

std::optional<std::vector<int64_t>> parse_extents(const Json& entry, const char* key) {
  if (!entry.contains(key) || !entry[key].is_array()) return {};
  std::vector<int64_t> extents;
  for (const Json& value : entry[key]) {
    if (!value.is_number_unsigned() || value.get<uint64_t>() > kMaxExtent) return {};
    extents.push_back(value.get<int64_t>());
  }
  return extents;
}

bool fills_its_extent(const StoredTensor& tensor) {
  auto bytes = static_cast<int64_t>(size_of(*tensor.dtype));
  for (const int64_t dimension : tensor.shape) {
    if (__builtin_mul_overflow(bytes, dimension, &bytes)) return false;
  }
  return bytes == tensor.end - tensor.begin;
}

StoredTensor parse_stored_tensor(const std::string& name, const Json& entry, const std::filesystem::path& path) {
  const auto shape = parse_extents(entry, "shape");
  const auto offsets = parse_extents(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || offsets->front() > offsets->back() || !entry.contains("dtype") ||
      !entry["dtype"].is_string()) {
    fail(ErrorKind::kInvalid, "{}: tensor {} lacks a valid dtype, shape or data_offsets", path.string(), name);
  }
  const auto dtype = entry["dtype"].get<std::string>();
  StoredTensor tensor{name, dtype, parse_stored_dtype(dtype), *shape, offsets->front(), offsets->back()};
  if (tensor.dtype && !fills_its_extent(tensor)) {
    fail(ErrorKind::kInvalid, "{}: tensor {} has {} bytes, which does not fit {} of shape {}", path.string(), name,
         tensor.end - tensor.begin, dtype, tensor.shape);
  }
  return tensor;
}

[[noreturn]] void fail_truncated(const std::filesystem::path& path, int64_t size, int64_t needed) {
  fail(ErrorKind::kInvalid, "{} is truncated: it has {} bytes and needs at least {}; delete it and download it again",
       path.string(), size, needed);
}

}  // namespace

// O_NONBLOCK keeps a named pipe from blocking the open.
SafetensorsFile::SafetensorsFile(std::filesystem::path path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!file_ || fstat(file_.get(), &status) != 0) {
    const ErrorKind kind = errno == ENOENT ? ErrorKind::kNotFound : ErrorKind::kUnavailable;
    fail(kind, "cannot open {}: {}", path_.string(), system_error_text());
  }
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::kInvalid, "{} is not a regular file", path_.string());

  const std::string text = read_header(status.st_size);
  data_offset_ = kLengthBytes + std::ssize(text);
  const Json header = parse_tensor_table(text, path_);
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors_.push_back(parse_stored_tensor(name, entry, path_));
  }
  std::ranges::sort(tensors_, {}, [](const StoredTensor& tensor) { return std::pair(tensor.begin, tensor.end); });
  check_extents(status.st_size - data_offset_);
}

std::string SafetensorsFile::read_header(int64_t file_size) const {
  if (file_size < kLengthBytes) fail_truncated(path_, file_size, kLengthBytes);
  std::array<char, kLengthBytes> start{};
  read_at(0, kLengthBytes, start.data());
  if (std::string_view(start.data(), start.size()) == "version ") {
    fail(ErrorKind::kInvalid, "{} is a Git LFS pointer, not the weights; run `git lfs pull`", path_.string());
  }
  const auto length = std::bit_cast<uint64_t>(start);
  if (length > kMaxHeaderBytes) {
    fail(ErrorKind::kInvalid, "{} is not a safetensors file: its header would be {} bytes long", path_.string(),
         length);
  }
  const auto header_size = static_cast<int64_t>(length);
  if (file_size < kLengthBytes + header_size) fail_truncated(path_, file_size, kLengthBytes + header_size);
  std::string text(length, '\0');
  read_at(kLengthBytes, header_size, text.data());
  return text;
}

void SafetensorsFile::check_extents(int64_t data_size) const {
  int64_t end = 0;
  for (const StoredTensor& tensor : tensors_) {
    if (tensor.begin != end) {
      fail(ErrorKind::kInvalid, "{}: tensor {} {}", path_.string(), tensor.name,
           tensor.begin < end ? "overlaps another" : "follows a gap in the data");
    }
    end = tensor.end;
  }
  if (end > data_size) fail_truncated(path_, data_offset_ + data_size, data_offset_ + end);
  if (end < data_size)
    fail(ErrorKind::kInvalid, "{} has {} bytes after its last tensor", path_.string(), data_size - end);
}

void SafetensorsFile::read_data(int64_t offset, int64_t size, void* destination) const {
  read_at(data_offset_ + offset, size, destination);
}

void SafetensorsFile::read_at(int64_t offset, int64_t size, void* destination) const {
  for (int64_t done = 0; done < size;) {
    const ssize_t count = pread(file_.get(), static_cast<char*>(destination) + done, size - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(ErrorKind::kUnavailable, "cannot read {}: {}", path_.string(), system_error_text());
    if (count == 0) fail(ErrorKind::kInvalid, "{} was truncated while it was being read", path_.string());
    done += count;
  }
}

}  // namespace estafet
