#include "backend/cpu/kernels/quantized_kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

// The dot products are written in assembly, so they need no targets of their own.
#include "backend/cpu/kernels/width_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/quantized_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/integer_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

QuantizedKernels best_quantized_kernels([[maybe_unused]] bool has_dot) {
#if HWY_TARGET == HWY_AVX3
  if (has_dot && __builtin_cpu_is("amd")) return kernels_with<DotBytes<InPlaceDot>, DotNibbles<InPlaceDot>>();
#endif
#if HWY_TARGET != HWY_SSE2
  if (has_dot) return kernels_with<DotBytes<NativeDot>, DotNibbles<NativeDot>>();
#endif
  return kernels_with<WidenedBytes, ShortNibbles>();
}

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace estafet::cpu {

#if HWY_ARCH_X86
bool has_integer_dot(VectorWidth width) {
  constexpr unsigned kExtendedFeatures = 7;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  __get_cpuid_count(kExtendedFeatures, 0, &eax, &ebx, &ecx, &edx);
  if (width == VectorWidth::k512) return (ecx & bit_AVX512VNNI) != 0;
  if (width == VectorWidth::k128) return false;
  // The first subleaf's eax is the number of the last.
  if (eax >= 1) __get_cpuid_count(kExtendedFeatures, 1, &eax, &ebx, &ecx, &edx);
  return (eax & bit_AVXVNNI) != 0;
}

QuantizedKernels emulated_quantized_kernels() {
  return N_AVX3::kernels_with<N_AVX3::DotBytes<N_AVX3::EmulatedDot>, N_AVX3::DotNibbles<N_AVX3::EmulatedDot>>();
}
#else
bool has_integer_dot(VectorWidth /*width*/) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#endif

QuantizedKernels quantized_kernels(VectorWidth width) {
  return ESTAFET_FOR_WIDTH(width, best_quantized_kernels)(has_integer_dot(width));
}

}  // namespace estafet::cpu
#endif
