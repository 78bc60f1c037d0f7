#include "base/quantized_source.h"

#include <bit>
#include <cmath>

#include "base/dtype.h"

namespace estafet {
namespace {

constexpr int kE8M0Bias = 127;

constexpr std::array<float, 256> kValueOfFloat8 = [] {
  std::array<float, 256> values{};
  for (size_t code = 0; code < values.size(); ++code) values[code] = float8_to_float(static_cast<uint8_t>(code));
  return values;
}();

// Right only for values that a float16 holds.
uint32_t exact_float16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16U) & 0x8000U;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7e00U : 0x7c00U);
  const float magnitude = std::abs(value);
  const uint32_t fields =
      magnitude < 0x1p-14F ? static_cast<uint32_t>(magnitude * 0x1p24F) : (bits >> 13U) - (112U << 10U);
  return sign | (fields & 0x7fffU);
}

void decode_code_group(const QuantizedForm& form, const uint8_t* codes, float scale, float offset, float* values) {
  const auto fill = [&](auto value_of) {
    for (int i = 0; i < form.group_size; ++i) values[i] = value_of(codes[i]);
  };
  switch (form.kind) {
    case CodeKind::kSigned:
      fill([&](uint8_t code) { return scale * static_cast<float>(static_cast<int8_t>(code)); });
      break;
    case CodeKind::kOffset:
      fill([&](uint8_t code) { return scale * static_cast<float>(code) + offset; });
      break;
    case CodeKind::kZeroPoint:
      fill([&](uint8_t code) { return scale * (static_cast<float>(code) - offset); });
      break;
    case CodeKind::kTable:
      fill([&](uint8_t code) { return scale * static_cast<float>(form.levels[code]); });
      break;
    case CodeKind::kFloat4:
      fill([&](uint8_t code) { return scale * (static_cast<float>(kDoubledFloat4[code]) / 2); });
      break;
    case CodeKind::kFloat8:
      fill([&](uint8_t code) { return scale * kValueOfFloat8[code]; });
      break;
  }
}

}  // namespace

uint32_t encode_factor(float value, FactorType type) {
  const auto bits = std::bit_cast<uint32_t>(value);
  switch (type) {
    case FactorType::kFloat32:
      return bits;
    case FactorType::kFloat16:
      return exact_float16_bits(value);
    case FactorType::kBFloat16:
      return bits >> 16U;
    case FactorType::kFloat8:
      return (exact_float16_bits(value * 0x1p-8F) >> 7U) & 0x7fU;
    case FactorType::kExponent:
      return (bits >> 23U) & 0xffU;
    default:
      return static_cast<uint8_t>(static_cast<int>(value));
  }
}

float decode_factor(uint32_t bits, FactorType type) {
  switch (type) {
    case FactorType::kFloat32:
      return std::bit_cast<float>(bits);
    case FactorType::kFloat16:
      return float16_to_float(static_cast<uint16_t>(bits));
    case FactorType::kBFloat16:
      return bfloat16_to_float(static_cast<uint16_t>(bits));
    case FactorType::kFloat8:
      return kValueOfFloat8[bits];
    case FactorType::kExponent:
      return std::ldexp(1.0F, static_cast<int>(bits) - kE8M0Bias);
    default:
      return static_cast<int8_t>(bits);
  }
}

double QuantizedForm::bits_per_weight() const {
  const double offset_bits = kind == CodeKind::kOffset ? bits_of(factor_type) : kind == CodeKind::kZeroPoint ? bits : 0;
  const double unit_bits = bits_of(unit_type) * (has_offset_units() ? 2 : 1);
  return bits + (bits_of(factor_type) + offset_bits) / group_size + (block_size > 0 ? unit_bits / block_size : 0);
}

QuantizedRows QuantizedRows::after(int64_t weights, const QuantizedForm& form) const {
  const auto skip = [weights](float* factors, int size) { return factors ? factors + weights / size : nullptr; };
  return {codes + weights, skip(scales, form.group_size), skip(offsets, form.group_size),
          skip(scale_units, form.block_size), skip(offset_units, form.block_size)};
}

QuantizedRows QuantizedBuffer::read(const QuantizedSource& source, int64_t columns, int64_t first, int64_t count) {
  const int64_t weights = count * columns;
  const int64_t groups = weights / source.group_size;
  const int64_t blocks = source.block_size > 0 ? weights / source.block_size : 0;
  codes_.resize(weights);
  factors_.resize(2 * (groups + blocks));
  float* units = factors_.data() + 2 * groups;
  const QuantizedRows rows{codes_.data(), factors_.data(), source.has_offsets() ? factors_.data() + groups : nullptr,
                           source.block_size > 0 ? units : nullptr,
                           source.has_offset_units() ? units + blocks : nullptr};
  source.read_rows(first, count, rows);
  return rows;
}

void decode_weights(const QuantizedForm& form, const QuantizedRows& rows, std::span<float> values) {
  for (int64_t group = 0, first = 0; first < std::ssize(values); ++group, first += form.group_size) {
    float scale = rows.scales[group];
    float offset = form.has_offsets() ? rows.offsets[group] : 0;
    if (form.block_size > 0) scale *= rows.scale_units[first / form.block_size];
    if (form.has_offset_units()) offset *= rows.offset_units[first / form.block_size];
    decode_code_group(form, rows.codes + first, scale, offset, &values[first]);
  }
}

}  // namespace estafet
