// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_CODES_INL_H
#undef ESTAFET_CPU_CODES_INL_H
#else
#define ESTAFET_CPU_CODES_INL_H
#endif

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/integer_arithmetic-inl.h"
#include "backend/cpu/kernels/quantized_kernels.h"

// Between plain panels and quantised ones. A vector spans columns, so nothing here reduces across lanes.

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

// Adding this rounds a small value to an integer, and leaves that in the low bits.
inline constexpr float kIntegerRounder = 0x1.8p23F;
// Smaller magnitudes count as zero, which keeps the inverses of scales finite.
inline constexpr float kLeastMagnitude = 1e-30F;

// The scales or the offsets of a vector of columns.
HWY_INLINE Floats load_factors(const std::byte* factors, DType type, int column) {
  if (type == DType::kBFloat16) {
    const hn::Rebind<hwy::bfloat16_t, FloatTag> halves;
    return hn::PromoteTo(kFloats, hn::LoadU(halves, reinterpret_cast<const hwy::bfloat16_t*>(factors) + column));
  }
  if (type == DType::kFloat16) {
    const hn::Rebind<hwy::float16_t, FloatTag> halves;
    return hn::PromoteTo(kFloats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(factors) + column));
  }
  return load_words(factors + column * kWordBytes);
}

// The upper half of each word is the nearest bfloat16.
HWY_INLINE Words round_upper_half(Floats values) {
  const Words bits = hn::BitCast(kWords, values);
  return hn::Add(hn::Add(bits, hn::Set(kWords, 0x7fff)), hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1)));
}

HWY_INLINE Floats inverse_or_zero(Floats values) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(values), hn::Set(kFloats, kLeastMagnitude)),
                            hn::Div(hn::Set(kFloats, 1), values));
}

// A Hadamard transform of each lane, without its factor.
template <int kCount>
HWY_INLINE void transform_vectors(Floats* vectors) {
  if constexpr (kCount > 1) {
    Floats* second = vectors + kCount / 2;
    transform_vectors<kCount / 2>(vectors);
    transform_vectors<kCount / 2>(second);
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const Floats sum = hn::Add(vectors[i], second[i]);
      second[i] = hn::Sub(vectors[i], second[i]);
      vectors[i] = sum;
    }
  }
}

// One mixed group of a vector of columns. It fuses no multiplication with an addition, as not every CPU can.
template <Quantization kQuantization>
class GroupQuantizer {
 public:
  static constexpr GroupFormat kFormat = format_of(kQuantization);
  static constexpr int kTerms = kFormat.terms;

  HWY_INLINE GroupQuantizer(const std::byte* lines, DType dtype) {
    for (int term = 0; term < kTerms; term += 2) {
      if (dtype == DType::kFloat32) {
        values_[term] = load_words(lines + term * kLineBytes);
        values_[term + 1] = load_words(lines + (term + 1) * kLineBytes);
      } else {
        const Floats pairs = load_words(lines + term / 2 * kLineBytes);
        values_[term] = first_of_pair(pairs);
        values_[term + 1] = second_of_pair(pairs);
      }
    }
    for (int term = 0; term < kTerms; ++term) {
      values_[term] = hn::Mul(values_[term], hn::Set(kFloats, kMixSigns[term] / kTerms));
    }
    transform_vectors<kTerms>(values_);
  }

  // `feedback` may be null.
  HWY_INLINE void write(std::byte* group, int column, const GroupFeedback* feedback) {
    const Floats exact = kFormat.codes == Codes::kNibbles ? fitted_scale() : plain_scale();
    const Floats scale = second_of_pair(hn::BitCast(kFloats, round_upper_half(exact)));
    store_bfloat16(scale, group + column * kFormat.factor_bytes());
    const Floats inverse = inverse_or_zero(scale);
    for (Floats& value : values_) value = hn::Mul(value, inverse);
    if (kFormat.codes == Codes::kNibbles && feedback != nullptr) feed_errors_forward(feedback->data());
    const Floats* value = values_;
    for (int line = 0; line < kFormat.lines(); ++line) {
      Words word = hn::Zero(kWords);
      for (int shift = 0; shift < kFormat.terms_per_line(); shift += kWordBytes) {
#pragma unroll
        for (int byte = 0; byte < kWordBytes; ++byte) {
          const Floats rounded = hn::Add(in_range(*value++), hn::Set(kFloats, kIntegerRounder + kZero));
          const Words code = hn::And(hn::BitCast(kWords, rounded), hn::Set(kWords, 0xff));
          word = hn::Or(word, hn::ShiftLeftSame(code, 8 * byte + shift));
        }
      }
      std::byte* words = group + kFormat.header_bytes() + line * kCodeLineBytes + column * kWordBytes;
      hn::StoreU(word, kWords, reinterpret_cast<uint32_t*>(words));
    }
  }

 private:
  static constexpr float kZero = kFormat.zero;

  static HWY_INLINE Floats in_range(Floats steps) {
    return hn::Min(hn::Max(steps, hn::Set(kFloats, -kZero)), hn::Set(kFloats, kZero - 1));
  }

  static HWY_INLINE Floats nearest_code(Floats steps) {
    const Floats rounder = hn::Set(kFloats, kIntegerRounder);
    return hn::Sub(hn::Add(in_range(steps), rounder), rounder);
  }

  // The values are in steps of the scale by now. Unrolled, they stay in registers as far as those go.
  template <int kTerm = 0>
  HWY_INLINE void feed_errors_forward(const float* shares) {
    if constexpr (kTerm + 1 < kShortGroupTerms) {
      const Floats error = hn::Sub(values_[kTerm], nearest_code(values_[kTerm]));
#pragma unroll
      for (int later = kTerm + 1; later < kShortGroupTerms; ++later) {
        values_[later] = hn::Sub(values_[later], hn::Mul(error, hn::Set(kFloats, *shares++)));
      }
      feed_errors_forward<kTerm + 1>(shares);
    }
  }

  // The value of the largest magnitude gets the lowest code, which has no positive twin.
  HWY_INLINE Floats plain_scale() const {
    Floats least = values_[0];
    Floats most = values_[0];
    for (int term = 1; term < kTerms; ++term) {
      least = hn::Min(least, values_[term]);
      most = hn::Max(most, values_[term]);
    }
    return hn::Mul(hn::IfThenElse(hn::Gt(most, hn::Neg(least)), most, least), hn::Set(kFloats, -1 / kZero));
  }

  // Rounds with several steps near the plain one, and keeps the codes that point most nearly as the values do. Their
  // scale leaves the error at right angles to the values, since least squares would shrink every layer's output.
  HWY_INLINE Floats fitted_scale() const {
    constexpr std::array kStretches{1.0F, 0.88F, 0.92F, 0.96F, 1.04F, 1.08F, 1.12F, 1.17F};
    const Floats plain = plain_scale();
    const Floats inverse = inverse_or_zero(plain);
    Floats steps[kTerms];
    Floats energy = hn::Zero(kFloats);
    for (int term = 0; term < kTerms; ++term) {
      steps[term] = hn::Mul(values_[term], inverse);
      energy = hn::Add(energy, hn::Mul(steps[term], steps[term]));
    }
    Floats best_fit = hn::Zero(kFloats);
    Floats best_ratio = hn::Set(kFloats, 1);
    for (const float stretch : kStretches) {
      Floats products = hn::Zero(kFloats);
      Floats squares = hn::Zero(kFloats);
      for (const Floats step : steps) {
        const Floats code = nearest_code(hn::Mul(step, hn::Set(kFloats, stretch)));
        products = hn::Add(products, hn::Mul(code, step));
        squares = hn::Add(squares, hn::Mul(code, code));
      }
      const Floats fit = hn::Mul(hn::Mul(products, products), inverse_or_zero(squares));
      best_ratio = hn::IfThenElse(hn::Gt(fit, best_fit), hn::Div(energy, products), best_ratio);
      best_fit = hn::Max(fit, best_fit);
    }
    return hn::Mul(plain, best_ratio);
  }

  Floats values_[kTerms];
};

template <Quantization kQuantization>
void quantize_panel_to(const PanelToQuantize& job) {
  const int64_t plain_bytes = block_bytes(job.dtype) * (job.format.terms / kBlockTerms);
  for (int64_t group = 0; group < job.groups; ++group) {
    for (int column = 0; column < kPanelColumns; column += kLanes) {
      GroupQuantizer<kQuantization> quantizer(job.panel + group * plain_bytes + column * kWordBytes, job.dtype);
      quantizer.write(job.pair + group * job.format.bytes(), job.first_column + column,
                      job.feedback.empty() ? nullptr : &job.feedback[group]);
    }
  }
}

inline void quantize_panel(const PanelToQuantize& job) {
  using enum Quantization;
  job.format == format_of(kInt4) ? quantize_panel_to<kInt4>(job) : quantize_panel_to<kInt8>(job);
}

// The E4M3 value in the top byte of each word.
HWY_INLINE Floats float8_values(Words words) {
  const Words fields = hn::And(hn::ShiftRight<4>(words), hn::Set(kWords, 0x07f00000));
  const Floats normal = hn::BitCast(kFloats, hn::Add(fields, hn::Set(kWords, 120U << 23U)));
  // The two agree at the least normal value, and the lesser one is right on either side of it.
  const Floats subnormal = hn::MulSub(normal, hn::Set(kFloats, 2), hn::Set(kFloats, 0x1p-6F));
  return hn::CopySignToAbs(hn::Min(normal, subnormal), hn::BitCast(kFloats, words));
}

// One of a block's terms, before its scale.
template <Codes kCodes>
HWY_INLINE Floats code_values(const std::byte* lines, int term, Ints zero) {
  constexpr int kTermsPerLine = GroupFormat{kCodes}.terms_per_line();
  const Ints words = load_ints(lines + term / kTermsPerLine * kCodeLineBytes);
  const int shift = term % kWordBytes * 8 + term % kTermsPerLine / kWordBytes * 4;
  if (kCodes == Codes::kFloat8) return float8_values(hn::ShiftLeftSame(hn::BitCast(kWords, words), 24 - shift));
  const Ints codes = hn::And(hn::ShiftRightSame(words, shift), hn::Set(kInts, kCodes == Codes::kNibbles ? 0xf : 0xff));
  return hn::ConvertTo(kFloats, hn::Sub(codes, zero));
}

template <Codes kCodes, DType kType>
void widen_blocks_as(const BlocksToWiden& source) {
  constexpr int kPrefetchDistance = 4096;
  constexpr int kCodeBytes = GroupFormat{kCodes, kBlockTerms}.lines() * kCodeLineBytes;
  const BlocksToWiden job = source;  // a copy, which the stores cannot alias
  const GroupFormat& format = job.format;
  const int group_blocks = format.terms / kBlockTerms;
  const Ints zero = hn::Set(kInts, format.zero);
  for (int block = 0; block < job.blocks; ++block) {
    const std::byte* group = job.pair + int64_t{(job.first_block + block) / group_blocks} * format.bytes();
    const std::byte* lines = group + format.header_bytes() + (job.first_block + block) % group_blocks * kCodeBytes;
    for (int line = -format.header_bytes(); line < kCodeBytes; line += kLineBytes) {
      __builtin_prefetch(lines + line + kPrefetchDistance, 0, 2);
    }
#pragma nounroll
    for (int column = 0; column < kGroupColumns; column += kLanes) {
      const Floats scale = load_factors(group, format.factor_type, column);
      const Floats offset =
          format.offsets ? load_factors(group + format.scales_bytes(), format.factor_type, column) : hn::Zero(kFloats);
      std::byte* panel = job.panels + (column / kPanelColumns * job.blocks + block) * block_bytes(kType);
      auto* words = reinterpret_cast<float*>(panel) + column % kPanelColumns;
#pragma unroll
      for (int term = 0; term < kBlockTerms; term += 2) {
        const Floats first = hn::MulAdd(code_values<kCodes>(lines + column * kWordBytes, term, zero), scale, offset);
        const Floats next = hn::MulAdd(code_values<kCodes>(lines + column * kWordBytes, term + 1, zero), scale, offset);
        if (kType == DType::kFloat32) {
          hn::StoreU(first, kFloats, words + term * kPanelColumns);
          hn::StoreU(next, kFloats, words + (term + 1) * kPanelColumns);
        } else {
          const Words pairs = hn::OrAnd(hn::ShiftRight<16>(round_upper_half(first)), round_upper_half(next),
                                        hn::Set(kWords, 0xffff0000));
          hn::StoreU(hn::BitCast(kFloats, pairs), kFloats, words + term / 2 * kPanelColumns);
        }
      }
    }
  }
}

inline void widen_blocks(const BlocksToWiden& job) {
  if (job.format.codes == Codes::kNibbles) {
    widen_blocks_as<Codes::kNibbles, DType::kFloat32>(job);
  } else if (job.format.codes == Codes::kBytes) {
    widen_blocks_as<Codes::kBytes, DType::kFloat32>(job);
  } else if (job.dtype == DType::kFloat32) {
    widen_blocks_as<Codes::kFloat8, DType::kFloat32>(job);
  } else {
    widen_blocks_as<Codes::kFloat8, DType::kBFloat16>(job);
  }
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
