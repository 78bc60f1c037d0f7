#include "backend/cpu/kernels/compact_kernels.h"
#include "backend/cpu/kernels/width_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/compact_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/compact_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

CompactKernelTable best_compact_kernels([[maybe_unused]] bool has_dot) {
#if HWY_TARGET == HWY_AVX3
  return compact_kernels_with<DotBytes<NativeDot>, DotBytes<NativeDot>>();
#else
#if HWY_TARGET != HWY_SSE2
  if (has_dot) return compact_kernels_with<DotBytes<NativeDot>, DotBytes<NativeDot>>();
#endif
  return compact_kernels_with<WidenedBytes, ShortBytes>();
#endif
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace estafet::cpu {

CompactKernelTable compact_kernels(VectorWidth width) {
  // Few CPUs have AVX-512 without its dot product, and AVX2's kernels give them the same bits.
  if (width == VectorWidth::k512 && !has_integer_dot(width)) width = VectorWidth::k256;
  return ESTAFET_FOR_WIDTH(width, best_compact_kernels)(has_integer_dot(width));
}

}  // namespace estafet::cpu
#endif
