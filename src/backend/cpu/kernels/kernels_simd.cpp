#include "backend/cpu/amx/amx.h"
#include "backend/cpu/kernels/architecture.h"

// The targets left out would gain nothing, and each one that stays is compiled in full.
#define HWY_DISABLED_TARGETS                                                                              \
  (HWY_SCALAR | HWY_EMU128 | HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | \
   HWY_NEON_BF16 | HWY_ALL_SVE)
#define HWY_COMPILE_ALL_ATTAINABLE
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/kernels_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/elementwise-inl.h"
#include "backend/cpu/kernels/float8_cell-inl.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_AVX3_ZEN4
Kernels kernels() {
  return {.float32 = product_kernels<Float32Arithmetic>(),
          .widening = bfloat16_product_kernels<WideningArithmetic>(),
          .bfloat16 = bfloat16_product_kernels<WideningArithmetic>(),
          .store_tile = &store_tile,
          .inverse_rms = &inverse_rms,
          .scale = &scale,
          .multiply_by_sigmoid = &multiply_by_sigmoid,
          .subtract_mean = &subtract_mean,
          .softcap = &softcap,
          .rotate = &rotate,
          .divide_by_total = &divide_by_total,
          .to_bfloat16 = &to_bfloat16,
          .read_memory = &read_memory};
}
#endif

#if HWY_TARGET == HWY_AVX3_ZEN4 || HWY_TARGET == HWY_AVX3
Kernels with_pair_dot(Kernels base) {
  base.bfloat16 = bfloat16_product_kernels<PairDotArithmetic>();
  return base;
}
#endif

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace estafet::cpu {

#if HWY_ARCH_X86
std::span<const std::string_view> instruction_set_names() {
  static constexpr std::array<std::string_view, 7> kNames = {
      "amx", "amx_emulated", "avx512_bf16", "avx512_bf16_emulated", "avx512", "avx2", "sse2"};
  return kNames;
}

std::vector<InstructionSet> runnable_instruction_sets() {
  using enum VectorWidth;
  const int64_t supported = hwy::SupportedTargets();
  std::vector<InstructionSet> sets;
  const auto add = [&](std::string_view name, const Kernels& kernels, VectorWidth width) -> InstructionSet& {
    sets.push_back({name, kernels, quantized_kernels(width), compact_kernels(width), width});
    return sets.back();
  };
  if ((supported & HWY_AVX3) != 0 && has_integer_dot(k512)) {
    if (amx::processor_has_it()) amx::use_hardware_tiles(add("amx", N_AVX3::kernels(), k512));
    amx::use_software_tiles(add("amx_emulated", N_AVX3::kernels(), k512));
  }
  if ((supported & HWY_AVX3_ZEN4) != 0) add("avx512_bf16", N_AVX3_ZEN4::with_pair_dot(N_AVX3::kernels()), k512);
  if ((supported & HWY_AVX3) != 0) {
    InstructionSet& emulated = add("avx512_bf16_emulated", N_AVX3::with_pair_dot(N_AVX3::kernels()), k512);
    emulated.quantized = emulated_quantized_kernels();
    emulated.emulated = true;
    add("avx512", N_AVX3::kernels(), k512);
  }
  if ((supported & HWY_AVX2) != 0) add("avx2", N_AVX2::kernels(), k256);
  add("sse2", N_SSE2::kernels(), k128);
  return sets;
}
#else
Kernels neon_kernels() { return HWY_STATIC_DISPATCH(kernels)(); }
#endif

}  // namespace estafet::cpu
#endif
