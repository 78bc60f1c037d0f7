#include "checkpoint/gguf/file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/json_fwd.h"
#include "base/types.h"
#include "base/utf8.h"
#include "checkpoint/binary_file.h"
#include "checkpoint/gguf/file_names.h"
#include "checkpoint/weight_files.h"

namespace estafet::gguf {
namespace {

// Reads a header's fields in turn. Every length is checked against a limit before anything is allocated for it.
class HeaderReader {
 public:
  explicit HeaderReader(const BinaryFile& file) : file_(file) {}

  int64_t position() const { return position_; }

  // Valid until the next read.
  std::string_view bytes(int64_t size);
  uint32_t word();
  // A 64-bit field that `what` names.
  int64_t bounded(int64_t limit, std::string_view what);
  // Bytes that are not UTF-8 become U+FFFD.
  std::string text(int64_t max_bytes);
  // A type, and a value of that type.
  Json typed_value();

  [[noreturn]] void fail_damaged(std::string_view finding) const;

 private:
  template <typename Number>
  Number number();
  Json value(uint32_t type, int depth);
  Json list(int depth);

  const BinaryFile& file_;
  int64_t position_ = 0;
  std::string window_;
  int64_t window_start_ = 0;
  int64_t list_items_ = 0;  // in all lists so far
};

constexpr int64_t kMaxGgufHeaderBytes = 64 << 20;
constexpr int64_t kMaxListItems = 1 << 21;
constexpr int kMaxListDepth = 4;
constexpr int64_t kWindowBytes = 1 << 18;

enum ValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat,
  kBool,
  kString,
  kList,
  kUint64,
  kInt64,
  kDouble,
};

std::string_view HeaderReader::bytes(int64_t size) {
  const int64_t end = position_ + size;
  if (end > window_start_ + std::ssize(window_)) {
    file_.require_size(end);
    if (end > kMaxGgufHeaderBytes) fail_damaged(fmt::format("it is longer than {} bytes", kMaxGgufHeaderBytes));
    window_start_ = position_;
    window_.resize(std::clamp(kWindowBytes, size, file_.size() - position_));
    file_.read(window_start_, std::ssize(window_), window_.data());
  }
  return std::string_view(window_).substr(std::exchange(position_, end) - window_start_, size);
}

template <typename Number>
Number HeaderReader::number() {
  Number result{};
  bytes(sizeof(result)).copy(reinterpret_cast<char*>(&result), sizeof(result));
  return result;
}

uint32_t HeaderReader::word() { return number<uint32_t>(); }

int64_t HeaderReader::bounded(int64_t limit, std::string_view what) {
  const auto result = number<uint64_t>();
  if (std::cmp_greater(result, limit)) fail_damaged(fmt::format("{} is {}, past the limit of {}", what, result, limit));
  return static_cast<int64_t>(result);
}

std::string HeaderReader::text(int64_t max_bytes) {
  return to_valid_utf8(bytes(bounded(max_bytes, "a string's length")));
}

Json HeaderReader::typed_value() { return value(word(), 0); }

Json HeaderReader::value(uint32_t type, int depth) {
  switch (type) {
    case kUint8:
      return number<uint8_t>();
    case kInt8:
      return number<int8_t>();
    case kUint16:
      return number<uint16_t>();
    case kInt16:
      return number<int16_t>();
    case kUint32:
      return number<uint32_t>();
    case kInt32:
      return number<int32_t>();
    case kUint64:
      return number<uint64_t>();
    case kInt64:
      return number<int64_t>();
    case kFloat:
      return number<float>();
    case kDouble:
      return number<double>();
    case kBool:
      return number<uint8_t>() != 0;
    case kString:
      return text(kMaxGgufHeaderBytes);
    case kList:
      return list(depth + 1);
    default:
      fail_damaged(fmt::format("{} is not a type of value", type));
  }
}

Json HeaderReader::list(int depth) {
  if (depth > kMaxListDepth) fail_damaged(fmt::format("lists are nested deeper than {}", kMaxListDepth));
  const uint32_t type = word();
  const int64_t count = bounded(kMaxListItems - list_items_, "a list's length");
  list_items_ += count;
  Json items = Json::array();
  for (int64_t index = 0; index < count; ++index) items.push_back(value(type, depth));
  return items;
}

void HeaderReader::fail_damaged(std::string_view finding) const {
  fail(ErrorKind::kInvalid, "{} has a damaged GGUF header: {} (before byte {})", file_.path().string(), finding,
       position_);
}

constexpr std::string_view kMagic = "GGUF";
constexpr int64_t kMaxNameBytes = 1024;
constexpr uint32_t kMaxDimensions = 4;
constexpr int64_t kMaxFileBytes = int64_t{1} << 56U;
constexpr int kDefaultAlignment = 32;

void check_version(HeaderReader& header, const std::string& file) {
  if (header.bytes(kMagic.size()) != kMagic) {
    fail(ErrorKind::kInvalid, "{} is not a GGUF file: it does not start with those four letters", file);
  }
  const uint32_t version = header.word();
  if (version == 2 || version == 3) return;
  if (version == 3U << 24U) fail(ErrorKind::kUnsupported, "{}: big-endian GGUF is not supported", file);
  fail(ErrorKind::kUnsupported, "{}: GGUF version {} is not supported, only 2 and 3", file, version);
}

Json read_metadata(HeaderReader& header, int64_t count) {
  Json metadata = Json::object();
  // Growing an ordered object would copy its values, and some are a whole vocabulary.
  metadata.get_ref<Json::object_t&>().reserve(count);
  for (int64_t index = 0; index < count; ++index) {
    const std::string key = header.text(kMaxNameBytes);
    if (metadata.contains(key)) header.fail_damaged(fmt::format("it has {} twice", key));
    metadata[key] = header.typed_value();
  }
  return metadata;
}

TensorEntry read_tensor_entry(HeaderReader& header, const std::string& tensor) {
  const uint32_t dimensions = header.word();
  if (dimensions == 0 || dimensions > kMaxDimensions) {
    header.fail_damaged(fmt::format("tensor {} has {} dimensions", tensor, dimensions));
  }
  TensorEntry entry{.shape = std::vector<int64_t>(dimensions)};
  for (int64_t& side : entry.shape) side = header.bounded(kMaxFileBytes, "a tensor's side");
  std::ranges::reverse(entry.shape);
  entry.type_id = header.word();
  entry.offset = header.bounded(kMaxFileBytes, "a tensor's offset");
  return entry;
}

void check_part_number(const Settings& keys, int index, int count) {
  if (std::max(keys.integer("split.count").value_or(1), 1) != count) {
    keys.reject("split.count", count > 1 ? fmt::format("the file's name says {}", count)
                                         : "the parts of a model must keep their names, NAME-00001-of-0000N.gguf");
  }
  if (count > 1 && keys.integer("split.no") != index) keys.reject("split.no", fmt::format("it must be {}", index));
}

}  // namespace

File::File(const std::filesystem::path& path) : File(path, [](const auto& part) { return BinaryFile(part); }) {}

File::File(const std::filesystem::path& path, const Open& open) {
  const std::vector<std::string> names = part_names(path.string());
  for (int index = 0; index < count_of(names); ++index) {
    const Settings keys = read_part(parts_.emplace_back(open(names[index])));
    check_part_number(keys, index, count_of(names));
    if (index == 0) metadata_ = keys;
  }
  const std::optional<int> announced = metadata_->integer("split.tensors.count");
  if (names.size() > 1 && announced != count_of(tensors_)) {
    metadata_->reject("split.tensors.count", fmt::format("its parts hold {}", tensors_.size()));
  }
}

bool File::is_remote() const { return std::ranges::any_of(parts_, &BinaryFile::is_remote); }

Settings File::read_part(const BinaryFile& part) {
  HeaderReader header(part);
  check_version(header, part.path().string());
  const int64_t tensors = header.bounded(kMaxTensors - count_of(tensors_), "the number of tensors");
  const int64_t count = header.bounded(JsonLimits{}.max_object_members, "the number of keys");
  Settings keys(read_metadata(header, count), part.path().string());
  for (int64_t index = 0; index < tensors; ++index) {
    const std::string tensor = header.text(kMaxNameBytes);
    TensorEntry entry = read_tensor_entry(header, tensor);
    entry.part = &part;
    if (!tensors_.emplace(tensor, entry).second) header.fail_damaged(fmt::format("it has tensor {} twice", tensor));
  }
  place_tensors(part, keys, header.position());
  return keys;
}

// A tensor of an unsupported type is refused later, since an unsupported architecture is the better reason.
void File::place_tensors(const BinaryFile& part, const Settings& keys, int64_t header_bytes) {
  const int64_t alignment = keys.count("general.alignment").value_or(kDefaultAlignment);
  if (!std::has_single_bit(static_cast<uint64_t>(alignment))) {
    keys.reject("general.alignment", "it must be a power of two");
  }
  std::multimap<int64_t, std::string> by_offset;
  for (auto& [tensor, entry] : tensors_) {
    if (entry.part != &part) continue;
    if (entry.offset % alignment != 0) fail(ErrorKind::kInvalid, "{}: tensor {} is not aligned", keys.origin(), tensor);
    entry.offset += round_up(header_bytes, alignment);
    if (find_tensor_type(entry.type_id) != nullptr) by_offset.emplace(entry.offset, tensor);
  }
  int64_t end = 0;
  for (const auto& [offset, tensor] : by_offset) {
    if (offset < end) fail(ErrorKind::kInvalid, "{}: tensor {} overlaps another", keys.origin(), tensor);
    end = offset + bytes_of(tensor);
  }
  part.require_size(end);
}

int64_t File::bytes_of(const std::string& tensor) const {
  const TensorType& type = type_of(tensor);
  const std::vector<int64_t>& shape = tensors_.at(tensor).shape;
  bool possible = shape.back() % type.block_size == 0;
  int64_t values = 1;
  for (const int64_t side : shape) {
    possible = possible && side > 0 && side <= kMaxFileBytes / values;
    if (possible) values *= side;
  }
  if (!possible) {
    fail(ErrorKind::kInvalid, "{}: tensor {} cannot be {} of shape {}", name(), tensor, type.name, shape);
  }
  return values / type.block_size * type.block_bytes;
}

const TensorType& File::type_of(const std::string& tensor) const {
  const uint32_t id = tensors_.at(tensor).type_id;
  if (const TensorType* type = find_tensor_type(id)) return *type;
  fail(ErrorKind::kUnsupported, "{}: tensor {} is {}; use a file such as Q8_0 or Q4_K_M", name(), tensor,
       describe_unsupported_type(id));
}

bool is_gguf_file(const std::filesystem::path& path) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return false;
  if (path.extension() == kGgufExtension) return true;
  const BinaryFile file(path);
  return file.size() >= std::ssize(kMagic) && HeaderReader(file).bytes(kMagic.size()) == kMagic;
}

}  // namespace estafet::gguf
