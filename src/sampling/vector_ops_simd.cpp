#include <algorithm>
#include <cstdint>

#include "sampling/vector_ops.h"

#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "sampling/vector_ops_simd.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace estafet::sampling::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;

// Lanes past the end read as `padding`.
HWY_INLINE Vector load(std::span<const float> values, size_t at, float padding) {
  const size_t left = values.size() - at;
  if (HWY_LIKELY(left >= hn::Lanes(kFloats))) return hn::LoadU(kFloats, &values[at]);
  return hn::LoadNOr(hn::Set(kFloats, padding), kFloats, &values[at], left);
}

HWY_INLINE Vector load_sanitized(std::span<const float> values, size_t at) {
  const Vector raw = load(values, at, kMasked);
  const Vector masked = hn::Set(kFloats, kMasked);
  return hn::IfThenElse(hn::Gt(raw, masked), hn::Min(raw, hn::Set(kFloats, sanitized(-kMasked))), masked);
}

HWY_INLINE void store(Vector vector, std::span<float> values, size_t at) {
  const size_t left = values.size() - at;
  if (HWY_LIKELY(left >= hn::Lanes(kFloats))) {
    hn::StoreU(vector, kFloats, &values[at]);
  } else {
    hn::StoreN(vector, kFloats, &values[at], left);
  }
}

// Results near the denormal range become zero, so the thread's denormal mode never matters.
HWY_INLINE Vector weigh(Vector logits, float peak, float scale) {
  const Vector lowest = hn::Set(kFloats, -64.0F);
  const Vector exponent = hn::Mul(hn::Sub(logits, hn::Set(kFloats, peak)), hn::Set(kFloats, scale));
  const auto counts = hn::Gt(exponent, lowest);
  return hn::IfThenElseZero(counts, hn::Exp(kFloats, hn::IfThenElse(counts, exponent, lowest)));
}

// Short runs are added in float and the runs in double, so small terms are not lost beside a large one.
template <typename Term>
HWY_INLINE double sum_terms(size_t size, const Term& term) {
  const size_t run = 32 * hn::Lanes(kFloats);
  double total = 0;
  for (size_t start = 0; start < size; start += run) {
    Vector sum = hn::Zero(kFloats);
    const size_t end = std::min(size, start + run);
    for (size_t at = start; at < end; at += hn::Lanes(kFloats)) sum = hn::Add(sum, term(at));
    total += hn::ReduceSum(kFloats, sum);
  }
  return total;
}

// Comparing passes over NaN, so the values need no sanitizing on the way.
float largest_of(std::span<const float> values) {
  const size_t lanes = hn::Lanes(kFloats);
  Vector even = hn::Set(kFloats, kMasked);
  Vector odd = even;
  const auto raise = [](Vector best, Vector next) HWY_ATTR { return hn::IfThenElse(hn::Gt(next, best), next, best); };
  size_t at = 0;
  for (; at + 2 * lanes <= values.size(); at += 2 * lanes) {
    even = raise(even, hn::LoadU(kFloats, &values[at]));
    odd = raise(odd, hn::LoadU(kFloats, &values[at + lanes]));
  }
  for (; at < values.size(); at += lanes) even = raise(even, load(values, at, kMasked));
  return sanitized(hn::ReduceMax(kFloats, hn::Max(even, odd)));
}

// One pass finds the block, so that only that one is read twice.
size_t argmax(std::span<const float> values) {
  constexpr size_t kBlock = 1024;
  float best = kMasked;
  size_t best_block = 0;
  for (size_t start = 0; start < values.size(); start += kBlock) {
    const float largest = largest_of(values.subspan(start, std::min(kBlock, values.size() - start)));
    if (largest <= best) continue;
    best = largest;
    best_block = start;
  }
  for (size_t at = best_block; at < values.size(); at += hn::Lanes(kFloats)) {
    const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Eq(load_sanitized(values, at), hn::Set(kFloats, best)));
    if (lane >= 0) return at + lane;
  }
  return 0;
}

size_t find_above(std::span<const float> values, size_t from, float threshold) {
  for (size_t at = from; at < values.size(); at += hn::Lanes(kFloats)) {
    const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Gt(load_sanitized(values, at), hn::Set(kFloats, threshold)));
    if (lane >= 0) return at + lane;
  }
  return values.size();
}

size_t count_ahead(std::span<const float> values, size_t index) {
  const Vector own = hn::Set(kFloats, sanitized(values[index]));
  size_t count = 0;
  for (size_t at = 0; at < index; at += hn::Lanes(kFloats)) {
    count += hn::CountTrue(kFloats, hn::MaskedGe(hn::FirstN(kFloats, index - at), load_sanitized(values, at), own));
  }
  for (size_t at = index + 1; at < values.size(); at += hn::Lanes(kFloats)) {
    count += hn::CountTrue(kFloats, hn::Gt(load_sanitized(values, at), own));
  }
  return count;
}

double sum_exp(std::span<const float> logits, float peak) {
  return sum_terms(logits.size(), [&](size_t at) HWY_ATTR { return weigh(load_sanitized(logits, at), peak, 1); });
}

void to_weights(std::span<float> logits, float peak, float scale) {
  for (size_t at = 0; at < logits.size(); at += hn::Lanes(kFloats)) {
    store(weigh(load_sanitized(logits, at), peak, scale), logits, at);
  }
}

void zero_below(std::span<float> weights, float floor) {
  for (size_t at = 0; at < weights.size(); at += hn::Lanes(kFloats)) {
    const Vector vector = load(weights, at, 0);
    store(hn::IfThenElseZero(hn::Ge(vector, hn::Set(kFloats, floor)), vector), weights, at);
  }
}

double sum_weights(std::span<const float> weights) {
  return sum_terms(weights.size(), [&](size_t at) HWY_ATTR { return load(weights, at, 0); });
}

}  // namespace
}  // namespace estafet::sampling::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace estafet::sampling {

HWY_EXPORT(argmax);
HWY_EXPORT(find_above);
HWY_EXPORT(count_ahead);
HWY_EXPORT(sum_exp);
HWY_EXPORT(to_weights);
HWY_EXPORT(zero_below);
HWY_EXPORT(sum_weights);

size_t argmax(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(argmax)(values); }

size_t find_above(std::span<const float> values, size_t from, float threshold) {
  return HWY_DYNAMIC_DISPATCH(find_above)(values, from, threshold);
}

size_t count_ahead(std::span<const float> values, size_t index) {
  return HWY_DYNAMIC_DISPATCH(count_ahead)(values, index);
}

double sum_exp(std::span<const float> logits, float peak) { return HWY_DYNAMIC_DISPATCH(sum_exp)(logits, peak); }

void to_weights(std::span<float> logits, float peak, float scale) {
  HWY_DYNAMIC_DISPATCH(to_weights)(logits, peak, scale);
}

void zero_below(std::span<float> weights, float floor) { HWY_DYNAMIC_DISPATCH(zero_below)(weights, floor); }

double sum_weights(std::span<const float> weights) { return HWY_DYNAMIC_DISPATCH(sum_weights)(weights); }

}  // namespace estafet::sampling
#endif
