#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/dtype.h"

// The one format of weights, keys and values, the same on every instruction set.
//
// A panel holds 16 output columns of a product as a series of 64-byte lines. A line has a 32-bit word for each
// column: one float32 term, or two consecutive bfloat16 terms. The lines of 16 terms are a block.

namespace estafet::cpu {

inline constexpr int kPanelColumns = 16;
inline constexpr int kBlockTerms = 16;
inline constexpr int kWordBytes = 4;
inline constexpr int kLineBytes = kPanelColumns * kWordBytes;

constexpr int64_t block_bytes(DType dtype) {
  return static_cast<int64_t>(size_of(dtype)) * kBlockTerms * kPanelColumns;
}

// Writes `words` consecutive words of terms down one column.
inline void write_column(std::byte* panel, int column, const std::byte* terms, int64_t words) {
  std::byte* first = panel + column * kWordBytes;
#pragma clang loop unroll_count(8)
  for (int64_t word = 0; word < words; ++word) {
    std::memcpy(first + word * kLineBytes, terms + word * kWordBytes, kWordBytes);
  }
}

// The byte offset of one element of a panel of Element: float, or uint16_t for bfloat16.
template <typename Element>
constexpr int64_t panel_offset(int64_t term, int64_t column) {
  constexpr int64_t kElementBytes = sizeof(Element);
  constexpr int64_t kTermsPerWord = kWordBytes / kElementBytes;
  return term / kTermsPerWord * kLineBytes + column * kWordBytes + term % kTermsPerWord * kElementBytes;
}

}  // namespace estafet::cpu
