#include "backend/cpu/kernels/float8_cell.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/float8_code.h"
#include "base/types.h"

namespace estafet::cpu {
namespace {

int32_t exponent_bias(const float* head, int size) {
  int32_t largest = 0;
  for (int i = 0; i < size; ++i) largest = std::max(largest, magnitude_bits(head[i]));
  return float8_bias(largest);
}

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
  const uint32_t word = float8_scale_word(bias);
  std::memcpy(cell + token * kWordBytes, &word, sizeof(word));
}

uint32_t round_to_float8(const float* values, int size, uint8_t* codes) {
  const int32_t bias = exponent_bias(values, size);
  for (int i = 0; i < size; ++i) codes[i] = float8_code(values[i], bias);
  return float8_scale_word(bias);
}

}  // namespace estafet::cpu
