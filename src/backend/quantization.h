#pragma once

#include <cstdint>
#include <string_view>

namespace estafet {

// What a backend rounds weights to as it loads them.
enum class Quantization : uint8_t { kNone, kInt8, kInt4 };

constexpr std::string_view name_of(Quantization quantization) {
  if (quantization == Quantization::kNone) return "none";
  return quantization == Quantization::kInt8 ? "int8" : "int4";
}

}  // namespace estafet
