#pragma once

#include <optional>
#include <string>
#include <vector>

namespace estafet {

inline constexpr const char* kVisibleGpusVariable = "CUDA_VISIBLE_DEVICES";

// The names of the `count` GPUs that CUDA has found under `visible`, the value of CUDA_VISIBLE_DEVICES.
std::vector<std::string> name_gpus(const std::optional<std::string>& visible, int count);

// Gives each instance the next of `gpus`, one for each of its `ranks`, and starts again at the first when they run
// out. No instance gets a GPU twice. `gpus` is not empty.
std::vector<std::vector<std::string>> deal_gpus(const std::vector<std::string>& gpus, const std::vector<int>& ranks);

}  // namespace estafet
