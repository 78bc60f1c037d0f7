#include "checkpoint/gguf/header_reader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"

namespace estafet::gguf {
namespace {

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

}  // namespace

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

}  // namespace estafet::gguf
