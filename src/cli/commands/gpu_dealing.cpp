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

std::vector<GpuShare> deal_gpus(const std::vector<std::string>& gpus, int instances, int each) {
  const int count = count_of(gpus);
  ESTAFET_CHECK(count > 0);
  each = std::min(each, count);
  const int cards = instances * each;
  std::vector<GpuShare> shares(instances);
  for (int card = 0; card < cards; ++card) {
    GpuShare& share = shares[card / each];
    const int gpu = card % count;
    share.gpus.push_back(gpus[gpu]);
    share.sharers = std::max(share.sharers, ceil_div(cards - gpu, count));
  }
  return shares;
}

}  // namespace estafet
