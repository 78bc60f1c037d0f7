#include "checkpoint/safetensors/file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/weight_files.h"

namespace estafet {
namespace {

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
  int64_t bytes = tensor.element_bytes;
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
  StoredTensor tensor{name, dtype, parse_stored_dtype(dtype), 0, *shape, offsets->front(), offsets->back()};
  if (tensor.dtype) tensor.element_bytes = static_cast<int>(size_of(*tensor.dtype));
  if (tensor.is_float8() || tensor.is_byte() || tensor.is_exponent()) tensor.element_bytes = 1;
  if (tensor.is_integer()) tensor.element_bytes = dtype == "I32" ? sizeof(int32_t) : sizeof(int64_t);
  if (tensor.element_bytes > 0 && !fills_its_extent(tensor)) {
    fail(ErrorKind::kInvalid, "{}: tensor {} has {} bytes, which does not fit {} of shape {}", path.string(), name,
         tensor.end - tensor.begin, dtype, tensor.shape);
  }
  return tensor;
}

}  // namespace

SafetensorsFile::SafetensorsFile(std::filesystem::path location) : file_(std::move(location)) {
  const std::string text = read_header();
  data_offset_ = kLengthBytes + std::ssize(text);
  const Json header = parse_json(text, path().string(), {.max_object_members = kMaxTensors});
  if (!header.is_object()) fail(ErrorKind::kInvalid, "{} does not hold a JSON object", path().string());
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors_.push_back(parse_stored_tensor(name, entry, path()));
  }
  std::ranges::sort(tensors_, {}, [](const StoredTensor& tensor) { return std::pair(tensor.begin, tensor.end); });
  check_extents();
}

std::string SafetensorsFile::read_header() const {
  file_.require_size(kLengthBytes);
  uint64_t length = 0;
  file_.read(0, kLengthBytes, &length);
  if (length > kMaxHeaderBytes) {
    fail(ErrorKind::kInvalid, "{} is not a safetensors file: its header would be {} bytes long", path().string(),
         length);
  }
  const auto header_size = static_cast<int64_t>(length);
  file_.require_size(kLengthBytes + header_size);
  std::string text(length, '\0');
  file_.read(kLengthBytes, header_size, text.data());
  return text;
}

void SafetensorsFile::check_extents() const {
  int64_t end = 0;
  for (const StoredTensor& tensor : tensors_) {
    if (tensor.begin != end) {
      fail(ErrorKind::kInvalid, "{}: tensor {} {}", path().string(), tensor.name,
           tensor.begin < end ? "overlaps another" : "follows a gap in the data");
    }
    end = tensor.end;
  }
  file_.require_size(data_offset_ + end);
  if (const int64_t extra = file_.size() - data_offset_ - end; extra > 0) {
    fail(ErrorKind::kInvalid, "{} has {} bytes after its last tensor", path().string(), extra);
  }
}

}  // namespace estafet
