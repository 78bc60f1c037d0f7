#pragma once

#include <optional>
#include <string>
#include <vector>

namespace estafet {

inline constexpr const char* kVisibleGpusVariable = "CUDA_VISIBLE_DEVICES";

struct GpuShare {
  std::vector<std::string> gpus;  // as CUDA_VISIBLE_DEVICES names them
  int sharers = 1;                // the instances on the most crowded of them, this one included
};

// The names of the `count` GPUs that CUDA has found under `visible`, the value of CUDA_VISIBLE_DEVICES.
std::vector<std::string> name_gpus(const std::optional<std::string>& visible, int count);

// Gives each instance the next `each` of `gpus`, and starts again at the first when they run out. No instance gets a
// GPU twice. `gpus` is not empty.
std::vector<GpuShare> deal_gpus(const std::vector<std::string>& gpus, int instances, int each);

}  // namespace estafet
