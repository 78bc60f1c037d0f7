#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace estafet {

inline constexpr std::string_view kSingleWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";

// True for a broken link too, so that reading it reports the damage.
bool is_present(const std::filesystem::path& path);

// Whether `name` is a relative path that stays inside whichever folder it is joined to.
bool stays_inside(std::string_view name);

// Parses JSON that has a member for each tensor.
Json parse_tensor_table(std::string_view text, const std::filesystem::path& origin);

// From a file's name, relative to the checkpoint's folder, to the tensors that it is said to hold.
using WeightFiles = std::map<std::string, std::vector<std::string>>;

WeightFiles read_weights_index(const std::filesystem::path& path);

// The single file, else the shards of the index, else every *.safetensors. Throws if there are none.
WeightFiles find_weight_files(const std::filesystem::path& folder);

// Throws if the folder has weights in GGUF or a PyTorch format, and none in safetensors.
void refuse_other_weight_formats(const std::filesystem::path& folder);

}  // namespace estafet
