#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backend/cpu/kernels/group_format.h"
#include "base/types.h"

// How matrices that arrive quantised are held: about as small as in their files, and the same on every instruction set.
//
// A pair of panels is a series of runs of 32 terms. A run that starts a block has the units of the 32 columns' scales,
// then perhaps those of their offsets. For each group that starts in the run there follow the scales, then perhaps the
// offsets. Then come the codes, as unsigned numbers: a code line for each of their bits. Codes of 3, 5 and 6 bits are
// cut into two planes, the low bits first. A line of a plane of B bits has 8 / B quads of consecutive terms in each
// word, the earliest in the lowest bits of the four bytes.
//
// A product of few rows reads this as it is. For more, a stretch is first expanded into groups of bytes with
// float32 factors, which all the rows then share.

namespace estafet::cpu {

inline constexpr int kRunTerms = kQuantizedColumnMultiple;
inline constexpr int kRunQuads = kRunTerms / kWordBytes;
// With a scale and an offset for each 16 terms.
inline constexpr int kMaxExpandedFactorBytes = 4 * kGroupColumns * sizeof(float);
inline constexpr int kMaxExpandedRunBytes = kMaxExpandedFactorBytes + kRunQuads * kCodeLineBytes;

constexpr int low_plane_bits(int bits) { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }

// Each has its own inner loops.
enum class CodeLayout : uint8_t { k2Bits, k3Bits, k4Bits, k5Bits, k6Bits, k8Bits, kSmallTable, kWideTable };
inline constexpr int kCodeLayouts = 8;

constexpr DType dtype_of(FactorType type) {
  if (type == FactorType::kFloat16) return DType::kFloat16;
  return type == FactorType::kBFloat16 ? DType::kBFloat16 : DType::kFloat32;
}

struct CompactFormat {
  QuantizedForm form;
  CodeLayout layout = CodeLayout::k8Bits;
  std::array<uint8_t, 16> table{};  // a table's levels, plus groups.zero
  GroupFormat groups;               // what products of many rows read
  bool in_place = false;            // the runs are those groups already

  constexpr int scales_bytes() const { return kGroupColumns * std::max(bits_of(form.factor_type), 8) / 8; }
  constexpr int offsets_bytes() const {
    if (form.kind == CodeKind::kZeroPoint) return kGroupColumns;
    return form.kind == CodeKind::kOffset && form.factor_type != FactorType::kUint4 ? scales_bytes() : 0;
  }
  constexpr int factors_bytes() const { return scales_bytes() + offsets_bytes(); }
  constexpr int unit_bytes() const { return kGroupColumns * bits_of(form.unit_type) / 8; }
  constexpr int units_bytes() const {
    return form.block_size == 0 ? 0 : (form.has_offset_units() ? 2 : 1) * unit_bytes();
  }
  constexpr int codes_bytes() const { return form.bits * kCodeLineBytes; }

  // Where the run that starts at `term` begins. At the end of a row, this is the size of a pair.
  constexpr int64_t offset_of(int term) const {
    const int64_t blocks = form.block_size > 0 ? ceil_div(term, form.block_size) : 0;
    return blocks * units_bytes() + int64_t{ceil_div(term, form.group_size)} * factors_bytes() +
           int64_t{term / kRunTerms} * codes_bytes();
  }
  // Where the factors of the group that starts at `term` are.
  constexpr int64_t factors_of(int term) const {
    const int run = term - term % kRunTerms;
    return offset_of(run) + (form.block_size > 0 && run % form.block_size == 0 ? units_bytes() : 0) +
           (term > run ? factors_bytes() : 0);
  }
  constexpr int64_t codes_of(int term) const { return offset_of(term + kRunTerms) - codes_bytes(); }
};

// With `integer_products`, the codes will meet activations that are rounded to 8 bits.
CompactFormat compact_format_of(const QuantizedForm& form, bool integer_products);

}  // namespace estafet::cpu
