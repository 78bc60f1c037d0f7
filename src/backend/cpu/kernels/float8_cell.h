#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/panel.h"

// The 8-bit form of a bfloat16 cache cell, the same on every instruction set.
//
// A line of E4M3 codes stands for two bfloat16 lines: the low bytes of its 16-bit halves for the first, and the high
// bytes for the second. No code is subnormal. A last line has a word for each token, with the exponent of the token's
// scale in both halves, in the form that is added to a bfloat16's bits: (exponent + 120) << 7.

namespace estafet::cpu {

inline constexpr int kFloat8BlockBytes = kBlockTerms * kPanelColumns;

enum class CellKind : uint8_t { kKey, kValue };

// Rounds one token's head to the nearest codes, under the power of two that brings its largest magnitude between 128
// and 256. Infinities and NaN saturate.
void write_float8_head(std::byte* cell, CellKind kind, int token, const float* head, int size);

// Rounds in the same way, to codes in their plain order. Returns the word with their scale.
uint32_t round_to_float8(const float* values, int size, uint8_t* codes);

}  // namespace estafet::cpu
