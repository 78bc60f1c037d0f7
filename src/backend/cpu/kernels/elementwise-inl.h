// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_ELEMENTWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_ELEMENTWISE_INL_H
#undef ESTAFET_CPU_ELEMENTWISE_INL_H
#else
#define ESTAFET_CPU_ELEMENTWISE_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <cstring>

#include "backend/cpu/kernels/arithmetic-inl.h"
#include "backend/cpu/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

// max(x, 0) - |x| * the normal distribution's tail from |x| on, to within 3e-7. The tail's logarithm is a fitted
// polynomial, which needs no division. From 6 on, the tail is too small to matter.
HWY_INLINE Floats exact_gelu(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), hn::Set(kFloats, 6.0F));
  Floats logarithm = hn::Set(kFloats, 2.65847427e-5F);
#pragma unroll
  for (const float term : {-7.11101741e-4F, 7.88592890e-3F, -5.31055307e-2F, -4.59001664e-1F, -1.15112771F, -1.0F}) {
    logarithm = hn::MulAdd(logarithm, size, hn::Set(kFloats, term));
  }
  return hn::NegMulAdd(size, power_of_two(logarithm), hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x));
}

HWY_INLINE Floats smooth_ramp(const Gating& curve, Floats x) {
  if (curve.normal) return exact_gelu(x);
  const Floats slope = hn::MulAdd(hn::Mul(x, hn::Set(kFloats, curve.cubic)), x, hn::Set(kFloats, curve.slope));
  return times_sigmoid(x, hn::Mul(slope, x));
}

HWY_INLINE Floats squared_relu(Floats x) { return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), hn::Mul(x, x)); }

HWY_INLINE Floats join_gated(const Gating& gating, Floats gate, Floats up) {
  const Floats limit = hn::Set(kFloats, gating.limit);
  gate = hn::Min(limit, gate);
  up = hn::Add(hn::Max(hn::Neg(limit), hn::Min(limit, up)), hn::Set(kFloats, gating.up_offset));
  return hn::Mul(smooth_ramp(gating, gate), up);
}

HWY_INLINE Floats biased_sums(const float* sums, const float* biases, int column) {
  const Floats plain = hn::LoadU(kFloats, sums + column);
  return biases != nullptr ? hn::Add(plain, hn::LoadU(kFloats, biases + column)) : plain;
}

inline void store_tile(const TileOutput& source) {
  const TileOutput tile = source;  // a copy, which the stores cannot alias
  const Gating gating = tile.gating != nullptr ? *tile.gating : Gating{};
  for (int row = 0; row < tile.rows; ++row) {
    const float* sums = tile.sums + row * kTileColumns;
    float* output = tile.output + row * tile.output_stride;
    for (int column = 0; column < tile.columns; column += kLanes) {
      Floats result = biased_sums(sums, tile.biases, column);
      if (tile.gating != nullptr) {
        result = join_gated(gating, result, biased_sums(sums, tile.biases, kPanelColumns + column));
      } else if (tile.activation != Activation::kNone) {
        result = tile.activation == Activation::kSmooth ? smooth_ramp(*tile.curve, result) : squared_relu(result);
      }
      if (tile.accumulate) result = hn::Add(load_up_to(output + column, tile.columns - column), result);
      store_up_to(result, output + column, tile.columns - column);
    }
  }
}

inline float inverse_rms(const float* values, int count, float epsilon) {
  Floats squares = hn::Zero(kFloats);
  for (int i = 0; i < count; i += kLanes) {
    const Floats x = load_up_to(values + i, count - i);
    squares = hn::MulAdd(x, x, squares);
  }
  return 1.0F / std::sqrt(hn::ReduceSum(kFloats, squares) / static_cast<float>(count) + epsilon);
}

inline void scale(const float* values, int count, float factor, const float* gains, float* output, bool accumulate) {
  for (int i = 0; i < count; i += kLanes) {
    const int rest = count - i;
    Floats result = hn::Mul(load_up_to(values + i, rest), hn::Set(kFloats, factor));
    if (gains != nullptr) result = hn::Mul(result, load_up_to(gains + i, rest));
    if (accumulate) result = hn::Add(load_up_to(output + i, rest), result);
    store_up_to(result, output + i, rest);
  }
}

inline void multiply_by_sigmoid(const float* gates, int count, float* values) {
  for (int i = 0; i < count; i += kLanes) {
    const int rest = count - i;
    store_up_to(times_sigmoid(load_up_to(values + i, rest), load_up_to(gates + i, rest)), values + i, rest);
  }
}

inline void subtract_mean(const float* values, int count, float* output) {
  Floats sums = hn::Zero(kFloats);
  for (int i = 0; i < count; i += kLanes) sums = hn::Add(sums, load_up_to(values + i, count - i));
  const Floats mean = hn::Set(kFloats, hn::ReduceSum(kFloats, sums) / static_cast<float>(count));
  for (int i = 0; i < count; i += kLanes) {
    store_up_to(hn::Sub(load_up_to(values + i, count - i), mean), output + i, count - i);
  }
}

inline void softcap(float* values, int count, float cap) {
  const Floats inverse = hn::Set(kFloats, 1 / cap);
  for (int i = 0; i < count; i += kLanes) {
    const Floats bounded = hn::Tanh(kFloats, hn::Mul(load_up_to(values + i, count - i), inverse));
    store_up_to(hn::Mul(bounded, hn::Set(kFloats, cap)), values + i, count - i);
  }
}

inline void rotate(float* head, int pairs, const float* turns) {
  for (int i = 0; i < pairs; i += kLanes) {
    const int rest = pairs - i;
    const Floats x = load_up_to(head + i, rest);
    const Floats y = load_up_to(head + pairs + i, rest);
    const Floats cosine = load_up_to(turns + i, rest);
    const Floats sine = load_up_to(turns + pairs + i, rest);
    store_up_to(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), head + i, rest);
    store_up_to(hn::MulAdd(x, sine, hn::Mul(y, cosine)), head + pairs + i, rest);
  }
}

inline void divide_by_total(const float* sums, const float* totals, int count, float* output) {
  const Floats inverse = hn::Set(kFloats, 1.0F / hn::ReduceSum(kFloats, hn::LoadU(kFloats, totals)));
  for (int i = 0; i < count; i += kLanes) {
    // Whether a sum is -0 or +0 can depend on the masked terms that it passed over, and so on the batch. Adding zero
    // makes it +0 always.
    store_up_to(hn::MulAdd(hn::LoadU(kFloats, sums + i), inverse, hn::Zero(kFloats)), output + i, count - i);
  }
}

inline void to_bfloat16(const float* values, int count, uint16_t* output) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) store_bfloat16(hn::LoadU(kFloats, values + i), output + i);
  if (i == count) return;
  uint16_t tail[kLanes];
  store_bfloat16(load_up_to(values + i, count - i), tail);
  std::memcpy(output + i, tail, (count - i) * sizeof(uint16_t));
}

inline uint32_t read_memory(const std::byte* memory, size_t bytes, int sweeps, size_t distance) {
  constexpr size_t kBurstBytes = size_t{2} * kLineBytes;
  const size_t sweep_bytes = bytes / sweeps;
  Words seen = hn::Zero(kWords);
  for (size_t offset = 0; offset + kBurstBytes <= sweep_bytes; offset += kBurstBytes) {
#pragma nounroll
    for (int sweep = 0; sweep < sweeps; ++sweep) {
      const std::byte* burst = memory + sweep * sweep_bytes + offset;
      if (distance > 0) {
        __builtin_prefetch(burst + distance, 0, 2);
        __builtin_prefetch(burst + distance + kLineBytes, 0, 2);
      }
      for (size_t i = 0; i < kBurstBytes; i += sizeof(Words)) {
        seen = hn::Xor(seen, hn::BitCast(kWords, load_words(burst + i)));
      }
    }
  }
  return hn::ReduceSum(kWords, seen);
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
