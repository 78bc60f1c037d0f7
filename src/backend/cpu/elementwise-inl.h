// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_ELEMENTWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_ELEMENTWISE_INL_H
#undef ESTAFET_CPU_ELEMENTWISE_INL_H
#else
#define ESTAFET_CPU_ELEMENTWISE_INL_H
#endif

#include <cmath>
#include <cstring>
#include <numbers>

#include "backend/cpu/arithmetic-inl.h"
#include "backend/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

HWY_INLINE Floats silu(Floats x) {
  const Floats exponent =
      hn::Min(hn::Set(kFloats, 126.0F), hn::Mul(x, hn::Set(kFloats, -std::numbers::log2e_v<float>)));
  return hn::Div(x, hn::Add(hn::Set(kFloats, 1.0F), power_of_two(exponent)));
}

HWY_INLINE Floats biased_sums(const float* sums, const float* biases, int column) {
  const Floats plain = hn::LoadU(kFloats, sums + column);
  return biases != nullptr ? hn::Add(plain, hn::LoadU(kFloats, biases + column)) : plain;
}

inline void store_tile(const TileOutput& source) {
  const TileOutput tile = source;  // a copy, which the stores cannot alias
  for (int row = 0; row < tile.rows; ++row) {
    const float* sums = tile.sums + row * kTileColumns;
    float* output = tile.output + row * tile.output_stride;
    for (int column = 0; column < tile.columns; column += kLanes) {
      Floats result = biased_sums(sums, tile.biases, column);
      if (tile.gated) result = hn::Mul(silu(result), biased_sums(sums, tile.biases, kPanelColumns + column));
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

inline void rotate(float* head, int pairs, float factor, const float* gains, const float* turns) {
  for (int i = 0; i < pairs; i += kLanes) {
    const int rest = pairs - i;
    Floats x = load_up_to(head + i, rest);
    Floats y = load_up_to(head + pairs + i, rest);
    if (gains != nullptr) {
      x = hn::Mul(hn::Mul(x, hn::Set(kFloats, factor)), load_up_to(gains + i, rest));
      y = hn::Mul(hn::Mul(y, hn::Set(kFloats, factor)), load_up_to(gains + pairs + i, rest));
    }
    const Floats cosine = load_up_to(turns + i, rest);
    const Floats sine = load_up_to(turns + pairs + i, rest);
    store_up_to(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), head + i, rest);
    store_up_to(hn::MulAdd(x, sine, hn::Mul(y, cosine)), head + pairs + i, rest);
  }
}

inline void divide_by_total(const float* sums, const float* totals, int count, float* output) {
  const Floats inverse = hn::Set(kFloats, 1.0F / hn::ReduceSum(kFloats, hn::LoadU(kFloats, totals)));
  for (int i = 0; i < count; i += kLanes) {
    // A masked term can turn a sum of -0 into +0. Adding zero does so always.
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

inline uint32_t read_memory(const std::byte* memory, size_t bytes, int streams) {
  constexpr size_t kPrefetchDistance = 4096;
  constexpr size_t kBurstBytes = size_t{2} * kLineBytes;
  const size_t stream_bytes = bytes / streams;
  Words seen = hn::Zero(kWords);
  for (size_t offset = 0; offset + kBurstBytes <= stream_bytes; offset += kBurstBytes) {
#pragma nounroll
    for (int stream = 0; stream < streams; ++stream) {
      const std::byte* burst = memory + stream * stream_bytes + offset;
      __builtin_prefetch(burst + kPrefetchDistance, 0, 2);
      __builtin_prefetch(burst + kPrefetchDistance + kLineBytes, 0, 2);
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
