#include <fmt/ranges.h>

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/architecture.h"
#include "base/error.h"

namespace estafet::cpu {

InstructionSet choose_instruction_set(std::string_view cap) {
  const auto names = instruction_set_names();
  const auto limit = cap.empty() ? names.begin() : std::ranges::find(names, cap);
  for (const InstructionSet& set : runnable_instruction_sets()) {
    const bool allowed = std::ranges::find(names, set.name) >= limit;
    if (allowed && (!set.emulated || set.name == cap)) return set;
  }
  fail(ErrorKind::kInvalid, "unknown instruction set '{}': set ESTAFET_CPU_ISA to one of {}, or unset it", cap,
       fmt::join(names, ", "));
}

}  // namespace estafet::cpu

std::vector<std::string> estafet::cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::InstructionSet& set : cpu::runnable_instruction_sets()) names.emplace_back(set.name);
  return names;
}
