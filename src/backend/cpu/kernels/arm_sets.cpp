#include <array>

#include "backend/cpu/kernels/architecture.h"

#if defined(__aarch64__)
namespace estafet::cpu {

std::span<const std::string_view> instruction_set_names() {
  static constexpr std::array<std::string_view, 1> kNames = {"neon"};
  return kNames;
}

std::vector<InstructionSet> runnable_instruction_sets() {
  constexpr VectorWidth kWidth = VectorWidth::k128;
  return {{.name = "neon",
           .kernels = neon_kernels(),
           .quantized = quantized_kernels(kWidth),
           .compact = compact_kernels(kWidth),
           .width = kWidth}};
}

}  // namespace estafet::cpu
#endif
