#pragma once

#include <bit>
#include <cstdint>

// The elements of the 8-bit cache, for the CPU and for a GPU's kernels. A vector has E4M3 codes, none subnormal, under
// the power of two that brings its largest magnitude between 128 and 256. Infinities and NaN saturate.
namespace estafet {

// Ordered as the magnitudes are.
constexpr int32_t magnitude_bits(float value) {
  const int32_t bits = std::bit_cast<int32_t>(value) & 0x7fffffff;
  return bits < 0x7f800000 ? bits : 0x7f800000;
}

// What a code's exponent field lacks to be the value's, from the vector's largest magnitude_bits().
constexpr int32_t float8_bias(int32_t largest) {
  constexpr int kFieldOf128 = 14;
  constexpr int kLargestFiniteBias = 254 - 15;
  const int32_t bias = (largest >> 23) - kFieldOf128;
  return bias < 0 ? 0 : (bias < kLargestFiniteBias ? bias : kLargestFiniteBias);
}

// Rounds to nearest, ties to even.
constexpr uint8_t float8_code(float value, int32_t bias) {
  constexpr int kMantissaBits = 3;
  constexpr int kDropped = 23 - kMantissaBits;
  constexpr int32_t kLeastNormal = 0x08;
  constexpr int32_t kLargest = 0x7e;
  const int32_t bits = magnitude_bits(value);
  const int32_t rounded = (bits + (1 << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1)) >> kDropped;
  const int32_t code = rounded - (bias << kMantissaBits);
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 24U) & 0x80U;
  return code < kLeastNormal ? 0 : static_cast<uint8_t>((code < kLargest ? code : kLargest) | sign);
}

// Both halves have the bias in the form that is added to a bfloat16's bits.
constexpr uint32_t float8_scale_word(int32_t bias) { return (static_cast<uint32_t>(bias) << 7U) * 0x00010001U; }

// Two bfloat16 values from the codes in the low bytes of the halves of `codes`. The high bytes are ignored.
constexpr uint32_t widen_float8_pair(uint32_t codes, uint32_t scale_word) {
  const uint32_t magnitudes = codes & 0x007f007fU;
  // Adding 127 carries into bit 7 unless the code is zero, and a zero must not get the scale.
  const uint32_t nonzero = ((magnitudes + 0x007f007fU) >> 7U & 0x00010001U) * 0xffffU;
  return ((magnitudes << 4U) + (scale_word & nonzero)) | (codes & 0x00800080U) << 8U;
}

}  // namespace estafet
