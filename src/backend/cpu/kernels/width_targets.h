#pragma once

// For a *_simd.cpp file whose kernels differ only by vector width. It comes before Highway's headers.
// The targets left out would gain nothing, and each one that stays is compiled in full.
#define HWY_DISABLED_TARGETS                                                                                   \
  (HWY_SCALAR | HWY_EMU128 | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | \
   HWY_NEON | HWY_NEON_BF16 | HWY_ALL_SVE)
#define HWY_COMPILE_ALL_ATTAINABLE

// The version of a Highway function for a VectorWidth.
#if defined(__x86_64__)
#define ESTAFET_FOR_WIDTH(width, function) \
  ((width) == VectorWidth::k512 ? N_AVX3::function : (width) == VectorWidth::k256 ? N_AVX2::function : N_SSE2::function)
#else
#define ESTAFET_FOR_WIDTH(width, function) ((void)(width), HWY_STATIC_DISPATCH(function))
#endif
