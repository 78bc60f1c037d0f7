#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/types.h"

// A binary form for messages between our own processes. A struct joins in by listing its members once, for both
// directions, in a function that argument-dependent lookup finds:
//
//   void fields(auto& io, Range& v) { io(v.begin, v.end); }
namespace estafet {

static_assert(std::endian::native == std::endian::little, "numbers travel as they lie in memory");

template <typename T>
concept PlainNumber = (std::is_arithmetic_v<T> || std::is_enum_v<T>) && !std::is_same_v<T, bool>;

class WireWriter {
 public:
  void operator()(const auto&... values) { (put(values), ...); }
  std::string take() { return std::move(bytes_); }

 private:
  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (requires { value.data(); }) {
      put(static_cast<uint32_t>(value.size()));
      if constexpr (PlainNumber<typename T::value_type>) {
        if (!value.empty()) bytes_.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
      } else {
        for (const auto& element : value) put(element);
      }
    } else if constexpr (requires { *value; }) {
      put(static_cast<bool>(value));
      if (value) put(*value);
    } else {
      fields(*this, const_cast<T&>(value));  // it only reads
    }
  }

  void put(const Duration& duration) { put(duration.count()); }

  template <typename First, typename Second>
  void put(const std::pair<First, Second>& pair) {
    (*this)(pair.first, pair.second);
  }

  template <typename... Types>
  void put(const std::variant<Types...>& variant) {
    put(static_cast<uint8_t>(variant.index()));
    std::visit(*this, variant);
  }

  std::string bytes_;
};

// Throws kInvalid. A false count cannot claim memory that the message does not back.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : bytes_(bytes) {}

  void operator()(auto&... values) { (get(values), ...); }
  bool at_end() const { return bytes_.empty(); }

 private:
  std::string_view take(size_t size) {
    if (bytes_.size() < size) fail(ErrorKind::kInvalid, "the peer's message is cut short");
    return std::exchange(bytes_, bytes_.substr(size)).substr(0, size);
  }

  template <PlainNumber T>
  T next() {
    T value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  template <typename T>
  void get(T& value) {
    if constexpr (PlainNumber<T>) {
      value = next<T>();
    } else if constexpr (!requires { value.data(); }) {
      fields(*this, value);
    } else if constexpr (PlainNumber<typename T::value_type>) {
      const auto count = next<uint32_t>();
      const std::string_view bytes = take(count * sizeof value[0]);
      value.resize(count);
      if (count > 0) bytes.copy(reinterpret_cast<char*>(value.data()), bytes.size());
    } else {
      for (auto count = next<uint32_t>(); count > 0; --count) get(value.emplace_back());
    }
  }

  void get(bool& value) { value = next<uint8_t>() != 0; }
  void get(Duration& duration) { duration = Duration(next<Duration::rep>()); }

  template <typename T>
  void get(std::optional<T>& value) {
    if (next<uint8_t>() != 0) get(value.emplace(T{}));
  }

  template <typename T>
  void get(std::shared_ptr<T>& pointer) {
    if (next<uint8_t>() == 0) return;
    auto value = std::make_shared<std::remove_const_t<T>>();
    get(*value);
    pointer = std::move(value);
  }

  template <typename First, typename Second>
  void get(std::pair<First, Second>& pair) {
    (*this)(pair.first, pair.second);
  }

  template <typename... Types>
  void get(std::variant<Types...>& variant) {
    const int type = next<uint8_t>();
    int index = 0;
    const bool known = ((index++ == type && (get(variant.template emplace<Types>()), true)) || ...);
    if (!known) fail(ErrorKind::kInvalid, "the peer's message has the unknown type {}", type);
  }

  std::string_view bytes_;
};

std::string to_wire(const auto& value) {
  WireWriter writer;
  writer(value);
  return writer.take();
}

template <typename T>
T from_wire(std::string_view bytes) {
  WireReader reader(bytes);
  T value{};
  reader(value);
  if (!reader.at_end()) fail(ErrorKind::kInvalid, "the peer's message has bytes left over");
  return value;
}

}  // namespace estafet
