#include <fmt/ranges.h>

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels/architecture.h"
#include "base/error.h"
#include "base/log.h"

namespace estafet::cpu {
namespace {

bool starts(const InstructionSet& set) {
  const std::string obstacle = set.start != nullptr ? set.start(set) : "";
  if (!obstacle.empty()) log_warning("The instruction set {} is not used, because {}", set.name, obstacle);
  return obstacle.empty();
}

}  // namespace

InstructionSet choose_instruction_set(std::string_view cap, std::span<const InstructionSet> sets) {
  const auto names = instruction_set_names();
  const auto limit = cap.empty() ? names.begin() : std::ranges::find(names, cap);
  for (const InstructionSet& set : sets) {
    const bool allowed = std::ranges::find(names, set.name) >= limit;
    if (allowed && (!set.emulated || set.name == cap) && starts(set)) return set;
  }
  fail(ErrorKind::kInvalid, "unknown instruction set '{}': set ESTAFET_CPU_ISA to one of {}, or unset it", cap,
       fmt::join(names, ", "));
}

InstructionSet choose_instruction_set(std::string_view cap) {
  return choose_instruction_set(cap, runnable_instruction_sets());
}

}  // namespace estafet::cpu

std::vector<std::string> estafet::cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::InstructionSet& set : cpu::runnable_instruction_sets()) {
    if (cpu::starts(set)) names.emplace_back(set.name);
  }
  return names;
}
