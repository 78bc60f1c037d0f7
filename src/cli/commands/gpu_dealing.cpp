#include "cli/commands/gpu_dealing.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/types.h"

namespace estafet {

// CUDA stops at the first name that it does not know, so those that it has found come first.
std::vector<std::string> name_gpus(const std::optional<std::string>& visible, int count) {
  std::vector<std::string> names(count);
  std::istringstream listed(visible.value_or(""));
  for (int index = 0; index < count; ++index) {
    if (!std::getline(listed >> std::ws, names[index], ',')) names[index] = std::to_string(index);
  }
  return names;
}

std::vector<std::vector<std::string>> deal_gpus(const std::vector<std::string>& gpus, const std::vector<int>& ranks) {
  ESTAFET_CHECK(!gpus.empty());
  std::vector<std::vector<std::string>> dealt;
  size_t next = 0;
  for (const int wanted : ranks) {
    std::vector<std::string>& own = dealt.emplace_back(std::min(wanted, count_of(gpus)));
    for (std::string& gpu : own) gpu = gpus[next++ % gpus.size()];
  }
  return dealt;
}

}  // namespace estafet
