#include <algorithm>
#include <limits>

#include "backend/cpu/attention/kernels.h"
#include "backend/cpu/kernels/width_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention/kernels_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void blend(const float* next, Floats next_share, float* running, Floats running_share) {
  const Floats kept = hn::Mul(hn::LoadU(kFloats, running), running_share);
  hn::StoreU(hn::MulAdd(hn::LoadU(kFloats, next), next_share, kept), kFloats, running);
}

// Of at most a vector of rows.
HWY_INLINE void fold_rows(PartialSoftmax next, int rows, PartialSoftmax running) {
  const Floats next_maxima = load_up_to(next.maxima, rows);
  const Floats running_maxima = load_up_to(running.maxima, rows);
  const Floats maxima = hn::Max(next_maxima, running_maxima);
  store_up_to(maxima, running.maxima, rows);
  float next_shares[kLanes];
  float running_shares[kLanes];
  hn::StoreU(power_of_two(hn::Sub(next_maxima, maxima)), kFloats, next_shares);
  hn::StoreU(power_of_two(hn::Sub(running_maxima, maxima)), kFloats, running_shares);
  for (int row = 0; row < rows; ++row) {
    const Floats next_share = hn::Set(kFloats, next_shares[row]);
    const Floats running_share = hn::Set(kFloats, running_shares[row]);
    const PartialSoftmax from = next.from_row(row);
    const PartialSoftmax to = running.from_row(row);
    blend(from.totals, next_share, to.totals, running_share);
#pragma unroll 4
    for (int i = 0; i < to.stride; i += kLanes) blend(from.sums + i, next_share, to.sums + i, running_share);
  }
}

void fold(const PartialSoftmax& next, int rows, const PartialSoftmax& running) {
  for (int row = 0; row < rows; row += kLanes) {
    fold_rows(next.from_row(row), std::min(kLanes, rows - row), running.from_row(row));
  }
}

// A sink so far above the other scores leaves them no weight that float32 would show.
void add_sink(const PartialSoftmax& softmax, float score) {
  softmax.totals[0] += hn::GetLane(power_of_two(hn::Set(kFloats, std::min(score - softmax.maxima[0], 126.0F))));
}

float largest(const float* values, int count) {
  const Floats nothing = hn::Set(kFloats, -std::numeric_limits<float>::infinity());
  Floats maxima = nothing;
  for (int i = 0; i < count; i += kLanes) {
    const Floats some = load_up_to(values + i, count - i);
    const auto counted = hn::And(hn::FirstN(kFloats, std::min(kLanes, count - i)), hn::Eq(some, some));
    maxima = hn::Max(maxima, hn::IfThenElse(counted, some, nothing));
  }
  return hn::ReduceMax(kFloats, maxima);
}

}  // namespace

AttentionKernels attention_kernels() { return {.fold = &fold, .add_sink = &add_sink, .largest = &largest}; }

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace estafet::cpu {

AttentionKernels attention_kernels(VectorWidth width) { return ESTAFET_FOR_WIDTH(width, attention_kernels)(); }

}  // namespace estafet::cpu
#endif
