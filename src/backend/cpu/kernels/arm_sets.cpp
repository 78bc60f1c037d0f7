#if defined(__aarch64__)
#include <sys/auxv.h>

#include <array>

#include "backend/cpu/kernels/architecture.h"

namespace estafet::cpu {
namespace {

// Linux's bits in AT_HWCAP2, which the headers of the oldest supported glibc lack.
constexpr uint64_t kHasI8mm = uint64_t{1} << 13U;
constexpr uint64_t kHasBf16 = uint64_t{1} << 14U;

}  // namespace

std::span<const std::string_view> instruction_set_names() {
  static constexpr std::array<std::string_view, 2> kNames = {"neon_bf16", "neon"};
  return kNames;
}

std::vector<InstructionSet> runnable_instruction_sets() {
  constexpr VectorWidth kWidth = VectorWidth::k128;
  const InstructionSet neon{.name = "neon",
                            .kernels = neon_kernels(),
                            .quantized = quantized_kernels(kWidth),
                            .compact = compact_kernels(kWidth),
                            .width = kWidth};
  const uint64_t extensions = getauxval(AT_HWCAP2);
  if ((extensions & kHasBf16) == 0) return {neon};

  // Armv8.6 brings both extensions, so one name stands for both, and `neon` does without either.
  InstructionSet matrices = neon;
  matrices.name = "neon_bf16";
  matrices.kernels.bfloat16 = bfloat16_matrix_products();
  if ((extensions & kHasI8mm) != 0) {
    matrices.quantized = quantized_matrix_kernels();
    matrices.compact = compact_matrix_kernels();
  }
  return {matrices, neon};
}

}  // namespace estafet::cpu
#endif
