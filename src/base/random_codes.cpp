#include "base/random_codes.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "base/hash.h"

namespace estafet {
namespace {

// The root mean square of evenly drawn codes, about their middle.
float spread_of_codes(const QuantizedForm& form) {
  if (form.kind == CodeKind::kFloat4) return 2.93F;
  if (form.kind == CodeKind::kFloat8) return 105;
  return std::ldexp(0.29F, form.kind == CodeKind::kTable ? 8 : form.bits);
}

// A value that `type` holds, at most a little smaller. An exponent is rounded to the nearest.
float held_by(FactorType type, float value) {
  if (type == FactorType::kExponent) value *= 1.41F;
  return decode_factor(encode_factor(value, type), type);
}

class RandomCodes {
 public:
  RandomCodes(const QuantizedForm& form, int64_t columns, uint64_t seed, float magnitude)
      : form_(form), columns_(columns), seed_(seed), scale_(magnitude / spread_of_codes(form)) {
    if (form.block_size == 0) return;
    // Small enough for any type of factor, even as an offset under a unit that is half of the codes' range larger.
    constexpr float kFactorBesideUnit = 8;
    unit_ = held_by(form.unit_type, scale_ / kFactorBesideUnit);
    scale_ = kFactorBesideUnit;
  }

  void operator()(int64_t first, int64_t count, const QuantizedRows& rows) const {
    for (int64_t row = 0; row < count; ++row) {
      const QuantizedRows own = rows.after(row * columns_, form_);
      const uint64_t counter = mix64(seed_ + first + row);
      write_codes(counter, own.codes);
      write_factors(~counter, own);
    }
  }

 private:
  void write_codes(uint64_t counter, uint8_t* codes) const {
    constexpr uint64_t kEachByte = 0x0101010101010101U;
    const uint64_t mask = kEachByte * ((1U << form_.bits) - 1);
    const uint64_t top = kEachByte << (form_.bits - 1U);
    for (int64_t column = 0; column < columns_; column += sizeof(uint64_t)) {
      uint64_t word = mix64(counter + column) & mask;
      // An even E4M3 code is never NaN.
      if (form_.kind == CodeKind::kFloat8) word &= ~kEachByte;
      if (form_.kind == CodeKind::kSigned) word |= ((word & top) >> (form_.bits - 1U)) * (0xffU & ~mask);
      std::memcpy(codes + column, &word, sizeof(word));
    }
  }

  void write_factors(uint64_t counter, const QuantizedRows& row) const {
    const float middle = std::ldexp(1.0F, form_.bits - 1);
    // Codes have one more negative value than positive ones, so alternating signs or zero points keep the mean at zero.
    for (int64_t group = 0; group < columns_ / form_.group_size; ++group) {
      const uint64_t random = mix64(counter + group);
      const float scale = held_by(form_.factor_type, scale_ * (0.75F + static_cast<float>(random % 5) / 8));
      const bool flipped = (random & 0x100U) != 0;
      const bool may_be_negative = bits_of(form_.factor_type) >= 16 || form_.factor_type == FactorType::kInt8;
      row.scales[group] = flipped && may_be_negative && form_.kind != CodeKind::kZeroPoint ? -scale : scale;
      if (form_.kind == CodeKind::kZeroPoint) row.offsets[group] = flipped ? middle - 1 : middle;
      if (form_.kind != CodeKind::kOffset) continue;
      row.offsets[group] = row.scales[group];
      if (form_.block_size == 0) row.offsets[group] = held_by(form_.factor_type, row.scales[group] * (0.5F - middle));
    }
    if (form_.block_size == 0) return;
    std::fill_n(row.scale_units, columns_ / form_.block_size, unit_);
    if (!form_.has_offset_units()) return;
    std::fill_n(row.offset_units, columns_ / form_.block_size, held_by(form_.unit_type, unit_ * (0.5F - middle)));
  }

  QuantizedForm form_;
  int64_t columns_;
  uint64_t seed_;
  float scale_;
  float unit_ = 1;
};

}  // namespace

QuantizedSource make_random_codes(const QuantizedForm& form, int64_t columns, uint64_t seed, float magnitude) {
  return {form, RandomCodes(form, columns, seed, magnitude)};
}

}  // namespace estafet
