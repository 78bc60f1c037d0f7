#pragma once

#include <array>
#include <cstdint>

#include "backend/cpu/kernels/panel.h"
#include "backend/linear.h"

// The format in which products read quantised weights, the same on every instruction set.
//
// A pair of panels is a series of groups of terms. A group has a scale for each of the 32 columns, then perhaps an
// offset for each, then code lines. A code line has a 32-bit word for each column: 4 consecutive terms as bytes, or
// 8 as nibbles, the first 4 in the bytes' low halves. A weight is scale * (code - zero) + offset.

namespace estafet::cpu {

inline constexpr int kGroupColumns = 2 * kPanelColumns;
inline constexpr int kCodeLineBytes = kGroupColumns * kWordBytes;
// Without a dot-product instruction, a group of nibbles is summed in 16 bits, so it is short.
inline constexpr int kShortGroupTerms = 32;
inline constexpr int kMaxGroupTerms = 64;

// To mix a group is to multiply its terms by these signs, and take their Hadamard transform. Weights are also divided
// by the number of terms, so the product of two mixed groups keeps its value. Mixing spreads an outlier evenly, where
// it would otherwise coarsen the steps of all its neighbours.
inline constexpr std::array<float, kMaxGroupTerms> kMixSigns = [] {
  constexpr uint64_t kRandomBits = 0x9e3779b97f4a7c15;
  std::array<float, kMaxGroupTerms> signs{};
  for (int i = 0; i < kMaxGroupTerms; ++i) signs[i] = ((kRandomBits >> i) & 1U) != 0 ? -1 : 1;
  return signs;
}();

// The mixed terms of a group of nibbles are rounded in order. For each term, and then each later one, this has the
// share of the first's error that is taken off the second before it is rounded.
using GroupFeedback = std::array<float, (kShortGroupTerms - 1) * kShortGroupTerms / 2>;

enum class Codes : uint8_t { kNibbles, kBytes, kFloat8 };

struct GroupFormat {
  Codes codes = Codes::kBytes;
  int terms = 0;  // 16, 32, 64 if it is mixed, or any multiple of 32 for FP8
  int zero = 0;
  bool offsets = false;
  bool mixed = false;                    // and so must be the activations that meet it
  DType factor_type = DType::kBFloat16;  // of scales and offsets
  bool late_zero = false;                // integer sums leave `zero` out, and it is taken off in float32

  constexpr int terms_per_line() const { return codes == Codes::kNibbles ? 2 * kWordBytes : kWordBytes; }
  constexpr int lines() const { return (terms / kWordBytes) >> (codes == Codes::kNibbles ? 1 : 0); }
  constexpr int factor_bytes() const { return static_cast<int>(size_of(factor_type)); }
  constexpr int scales_bytes() const { return kGroupColumns * factor_bytes(); }
  constexpr int header_bytes() const { return offsets ? 2 * scales_bytes() : scales_bytes(); }
  constexpr int bytes() const { return header_bytes() + lines() * kCodeLineBytes; }
  constexpr double bytes_per_weight() const { return static_cast<double>(bytes()) / (terms * kGroupColumns); }

  bool operator==(const GroupFormat&) const = default;
};

constexpr GroupFormat format_of(Quantization quantization) {
  if (quantization == Quantization::kInt4) {
    return {.codes = Codes::kNibbles, .terms = kShortGroupTerms, .zero = 8, .mixed = true};
  }
  return {.codes = Codes::kBytes, .terms = kMaxGroupTerms, .zero = 128, .mixed = true};
}

}  // namespace estafet::cpu
