// Highway includes this file once for each instruction set.
#if defined(ESTAFET_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ESTAFET_CPU_VECTOR_INL_H
#undef ESTAFET_CPU_VECTOR_INL_H
#else
#define ESTAFET_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::RebindToUnsigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<WordTag>;

inline constexpr FloatTag kFloats;
inline constexpr WordTag kWords;
inline constexpr int kLanes = hn::MaxLanes(kFloats);
inline constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 16 : 32;

// Tails go through the same vector arithmetic as bodies. Lanes past `available` read as zero.
HWY_INLINE Floats load_up_to(const float* values, int available) {
  return HWY_LIKELY(available >= kLanes) ? hn::LoadU(kFloats, values) : hn::LoadN(kFloats, values, available);
}

HWY_INLINE void store_up_to(Floats vector, float* values, int available) {
  if (HWY_LIKELY(available >= kLanes)) {
    hn::StoreU(vector, kFloats, values);
  } else {
    hn::StoreN(vector, kFloats, values, available);
  }
}

HWY_INLINE void store_bfloat16(Floats vector, void* destination) {
  const hn::Rebind<hwy::bfloat16_t, FloatTag> halves;
  hn::StoreU(hn::DemoteTo(halves, vector), halves, static_cast<hwy::bfloat16_t*>(destination));
}

// 2^x for x up to 127, to within 2e-7. It is exactly 1 at 0, and exactly 0 from -127 down.
HWY_INLINE Floats power_of_two(Floats x) {
  x = hn::Max(hn::Set(kFloats, -127.0F), x);
  // Adding this rounds to an integer, and leaves it with the exponent's bias in the low bits.
  const Floats rounder = hn::Set(kFloats, 0x1.8p23F + 127.0F);
  const Floats rounded = hn::Add(x, rounder);
  const Floats fraction = hn::Sub(x, hn::Sub(rounded, rounder));
  Floats series = hn::Set(kFloats, 1.5403530e-4F);  // ln(2)^n / n!
  series = hn::MulAdd(series, fraction, hn::Set(kFloats, 1.3333558e-3F));
  series = hn::MulAdd(series, fraction, hn::Set(kFloats, 9.6181291e-3F));
  series = hn::MulAdd(series, fraction, hn::Set(kFloats, 5.5504109e-2F));
  series = hn::MulAdd(series, fraction, hn::Set(kFloats, 2.4022651e-1F));
  series = hn::MulAdd(series, fraction, hn::Set(kFloats, 6.9314718e-1F));
  series = hn::MulAdd(series, fraction, hn::Set(kFloats, 1.0F));
  return hn::Mul(series, hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, rounded))));
}

// value * sigmoid(x)
HWY_INLINE Floats times_sigmoid(Floats value, Floats x) {
  const Floats exponent =
      hn::Min(hn::Set(kFloats, 126.0F), hn::Mul(x, hn::Set(kFloats, -std::numbers::log2e_v<float>)));
  return hn::Div(value, hn::Add(hn::Set(kFloats, 1.0F), power_of_two(exponent)));
}

// Makes the compiler compute `vector`, and forget what it holds.
template <class Vector>
HWY_INLINE void hide_from_optimizer(Vector& vector) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(vector.raw));
#else
  asm volatile("" : "+w"(vector.raw));
#endif
}

// Makes the compiler read at an address or offset again, where it would keep what it read in registers that it lacks.
template <typename Place>
HWY_INLINE Place opaque(Place place) {
  asm volatile("" : "+r"(place));
  return place;
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
