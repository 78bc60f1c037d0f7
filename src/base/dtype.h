#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "base/quantized_source.h"

namespace estafet {

enum class DType : uint8_t { kFloat32, kBFloat16, kFloat16, kInt32 };

constexpr size_t size_of(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kInt32 ? 4 : 2; }

constexpr std::string_view name_of(DType dtype) {
  if (dtype == DType::kFloat32) return "float32";
  if (dtype == DType::kInt32) return "int32";
  return dtype == DType::kBFloat16 ? "bfloat16" : "float16";
}

constexpr float bfloat16_to_float(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16U); }

// Rounds to nearest, ties to even.
constexpr uint16_t float_to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<uint16_t>((bits >> 16U) | 0x40U);
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
}

constexpr float float16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16U;
  const uint32_t magnitude = (bits & 0x7fffU) << 13U;
  if ((bits & 0x7c00U) == 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);
  if ((bits & 0x7c00U) != 0) return std::bit_cast<float>(sign | (magnitude + (112U << 23U)));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(bits & 0x3ffU) * 0x1p-24F));
}

// E4M3 has no infinities, and one NaN of each sign.
constexpr float float8_to_float(uint8_t bits) {
  if ((bits & 0x7fU) == 0x7fU) return std::numeric_limits<float>::quiet_NaN();
  return float16_to_float(static_cast<uint16_t>(((bits & 0x80U) << 8U) | ((bits & 0x7fU) << 7U))) * 0x1p8F;
}

// A row-major matrix that is read a few rows at a time, so loading never holds a second copy of a tensor.
// A vector is one row.
struct TensorSource {
  DType dtype = DType::kFloat32;
  int64_t rows = 0;
  int64_t columns = 0;
  // Writes `count` rows of `dtype` elements from `first` on. Safe to call from several threads. Throws Error.
  std::function<void(int64_t first, int64_t count, void* destination)> read_rows;
  // If present, `dtype` is float32, and either way of reading gives the same values. These rows are always in the
  // plain order of columns.
  std::optional<QuantizedSource> quantized = std::nullopt;
};

std::vector<float> read_as_float32(const TensorSource& source, int64_t first, int64_t count);
std::vector<uint16_t> read_as_bfloat16(const TensorSource& source, int64_t first, int64_t count);
// Every row, rounded to bfloat16.
std::vector<float> read_rounded(const TensorSource& source);

}  // namespace estafet
