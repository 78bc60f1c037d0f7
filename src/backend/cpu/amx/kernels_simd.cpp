#include "backend/cpu/amx/amx.h"

#if defined(__x86_64__)
// Only AVX-512 has these kernels. SSE2 is the baseline, which cannot be left out.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_SSE2))
#define HWY_COMPILE_ALL_ATTAINABLE
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/amx/kernels_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/amx/integer_product-inl.h"
#include "backend/cpu/amx/product-inl.h"

#if HWY_ONCE
namespace estafet::cpu::amx {
namespace {

template <class Tiles>
void use_tiles(InstructionSet& set) {
  set.kernels.bfloat16 = N_AVX3::step_kernels<Tiles>(std::make_integer_sequence<int, kMaxProductRows>());
  set.matrix_unit = N_AVX3::group_kernels<Tiles>();
}

}  // namespace

void use_hardware_tiles(InstructionSet& set) {
  use_tiles<N_AVX3::HardwareTiles>(set);
  set.start = [](const InstructionSet& self) {
    const std::string refusal = request_tiles();
    return refusal.empty() ? check_products(self) : refusal;
  };
}

void use_software_tiles(InstructionSet& set) {
  use_tiles<N_AVX3::EmulatedTiles>(set);
  set.emulated = true;
}

}  // namespace estafet::cpu::amx
#endif
#endif
