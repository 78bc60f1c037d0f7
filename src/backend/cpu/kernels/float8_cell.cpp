#include "backend/cpu/kernels/float8_cell.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/types.h"

namespace estafet::cpu {
namespace {

constexpr int kFloatMantissaBits = 23;
constexpr int kCodeMantissaBits = 3;

int32_t magnitude_bits(float value) { return std::min(std::bit_cast<int32_t>(value) & 0x7fffffff, 0x7f800000); }

// What a code's exponent field lacks to be the value's.
int32_t exponent_bias(const float* head, int size) {
  constexpr int kFieldOf128 = 14;
  constexpr int kLargestFiniteBias = 254 - 15;
  int32_t largest = 0;
  for (int i = 0; i < size; ++i) largest = std::max(largest, magnitude_bits(head[i]));
  return std::clamp((largest >> kFloatMantissaBits) - kFieldOf128, 0, kLargestFiniteBias);
}

uint8_t float8_code(float value, int32_t bias) {
  constexpr int kDropped = kFloatMantissaBits - kCodeMantissaBits;
  constexpr int32_t kLeastNormal = 0x08;
  constexpr int32_t kLargest = 0x7e;
  const int32_t bits = magnitude_bits(value);
  const int32_t rounded = (bits + (1 << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1)) >> kDropped;
  const int32_t code = std::min(rounded - (bias << kCodeMantissaBits), kLargest);
  return code < kLeastNormal ? 0 : static_cast<uint8_t>(code | ((std::bit_cast<uint32_t>(value) >> 24U) & 0x80U));
}

uint32_t scale_word(int32_t bias) { return (static_cast<uint32_t>(bias) << 7U) * 0x00010001U; }

constexpr unsigned code_offset(unsigned term, unsigned column) {
  return term / 4 * kLineBytes + column * kWordBytes + term % 2 * 2 + term % 4 / 2;
}

}  // namespace

void write_float8_head(std::byte* cell, CellKind kind, int token, const float* head, int size) {
  const int32_t bias = exponent_bias(head, size);
  for (int first = 0; first < size; first += kBlockTerms, cell += kFloat8BlockBytes) {
    std::array<uint8_t, kBlockTerms> codes{};
    for (int i = 0; i < std::min(kBlockTerms, size - first); ++i) codes[i] = float8_code(head[first + i], bias);
    for (int i = 0; i < count_of(codes); ++i) {
      cell[kind == CellKind::kKey ? code_offset(i, token) : code_offset(token, i)] = std::byte{codes[i]};
    }
  }
  const uint32_t word = scale_word(bias);
  std::memcpy(cell + token * kWordBytes, &word, sizeof(word));
}

uint32_t round_to_float8(const float* values, int size, uint8_t* codes) {
  const int32_t bias = exponent_bias(values, size);
  for (int i = 0; i < size; ++i) codes[i] = float8_code(values[i], bias);
  return scale_word(bias);
}

}  // namespace estafet::cpu
