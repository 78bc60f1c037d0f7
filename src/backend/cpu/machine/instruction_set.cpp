#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/kernels.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

#if defined(__x86_64__)
constexpr std::array<std::string_view, 5> kNamesBestFirst = {"avx512_bf16", "avx512_bf16_emulated", "avx512", "avx2",
                                                             "sse2"};
#else
constexpr std::array<std::string_view, 1> kNamesBestFirst = {"neon"};
#endif

}  // namespace

InstructionSet choose_instruction_set(std::string_view cap) {
  const auto* limit = cap.empty() ? kNamesBestFirst.begin() : std::ranges::find(kNamesBestFirst, cap);
  for (const InstructionSet& set : runnable_instruction_sets()) {
    const bool allowed = std::ranges::find(kNamesBestFirst, set.name) >= limit;
    if (allowed && (!set.emulated || set.name == cap)) return set;
  }
  fail(ErrorKind::kInvalid, "unknown instruction set '{}': set ESTAFET_CPU_ISA to one of {}, or unset it", cap,
       fmt::join(kNamesBestFirst, ", "));
}

}  // namespace estafet::cpu

std::vector<std::string> estafet::cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::InstructionSet& set : cpu::runnable_instruction_sets()) names.emplace_back(set.name);
  return names;
}
