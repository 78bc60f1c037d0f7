#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/types.h"

// Values as bytes, between processes of one wire version. It knows numbers, enums, durations, strings, vectors, pairs,
// optionals and variants. Any other type has a function `fields(io, value)` in this namespace, for both directions.
namespace estafet::codec {

static_assert(std::endian::native == std::endian::little, "numbers travel as they lie in memory");

// Names all of a struct's members, in order. It stops compiling when the struct gains or loses one.
#define ESTAFET_FIELDS(Type, ...)      \
  void fields(auto& io, Type& whole) { \
    auto& [__VA_ARGS__] = whole;       \
    io(__VA_ARGS__);                   \
  }

template <typename First, typename Second>
void fields(auto& io, std::pair<First, Second>& pair) {
  io(pair.first, pair.second);
}

template <typename T>
void fields(auto& io, std::optional<T>& optional) {
  bool present = optional.has_value();
  io(present);
  if (present) io(optional ? *optional : optional.emplace());
}

template <typename... Types>
void fields(auto& io, std::variant<Types...>& variant) {
  auto type = static_cast<uint8_t>(variant.index());
  io(type);
  if (type >= sizeof...(Types)) fail(ErrorKind::kInvalid, "the peer's message has the unknown type {}", type);
  if (size_t index = 0; type != variant.index()) ((index++ == type ? void(variant = Types{}) : void()), ...);
  std::visit(io, variant);
}

template <typename T>
constexpr bool kIsPlain = (std::is_scalar_v<T> && !std::is_same_v<T, bool>) || std::is_same_v<T, Duration>;

class Encoder {
 public:
  void operator()(auto&... values) { (put(values), ...); }
  std::string take() { return std::move(bytes_); }

 private:
  template <typename T>
  void put(T& value) {
    if constexpr (kIsPlain<T> || std::is_same_v<T, bool>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (requires { value.resize(0); }) {
      auto count = static_cast<uint32_t>(value.size());
      put(count);
      if constexpr (kIsPlain<typename T::value_type>) {
        if (count > 0) bytes_.append(reinterpret_cast<const char*>(value.data()), count * sizeof value[0]);
      } else {
        for (auto& element : value) put(element);
      }
    } else if constexpr (!std::is_empty_v<T>) {
      fields(*this, value);
    }
  }

  std::string bytes_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : bytes_(bytes) {}

  void operator()(auto&... values) { (get(values), ...); }
  bool at_end() const { return bytes_.empty(); }

 private:
  template <typename T>
  void get(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      uint8_t byte = 0;
      get(byte);
      value = byte != 0;
    } else if constexpr (kIsPlain<T>) {
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else if constexpr (requires { value.resize(0); }) {
      get_elements(value);
    } else if constexpr (!std::is_empty_v<T>) {
      fields(*this, value);
    }
  }

  // A false count cannot claim memory that the message does not back.
  template <typename T>
  void get_elements(T& elements) {
    uint32_t count = 0;
    get(count);
    elements.clear();
    if constexpr (kIsPlain<typename T::value_type>) {
      const std::string_view bytes = take(count * sizeof elements[0]);
      elements.resize(count);
      if (count > 0) bytes.copy(reinterpret_cast<char*>(elements.data()), bytes.size());
    } else {
      for (; count > 0; --count) get(elements.emplace_back());
    }
  }

  std::string_view take(size_t size) {
    if (bytes_.size() < size) fail(ErrorKind::kInvalid, "the peer's message is cut short");
    return std::exchange(bytes_, bytes_.substr(size)).substr(0, size);
  }

  std::string_view bytes_;
};

template <typename T>
std::string encode(T value) {
  Encoder encoder;
  encoder(value);
  return encoder.take();
}

// Throws kInvalid.
template <typename T>
T decode(std::string_view bytes) {
  Decoder decoder(bytes);
  T value{};
  decoder(value);
  if (!decoder.at_end()) fail(ErrorKind::kInvalid, "the peer's message has bytes left over");
  return value;
}

}  // namespace estafet::codec
