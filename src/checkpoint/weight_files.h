#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace estafet {

inline constexpr std::string_view kSingleWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr std::string_view kGgufExtension = ".gguf";
inline constexpr int kMaxTensors = 32768;  // in one file

enum class WeightFormat : uint8_t { kAuto, kSafetensors, kGguf };

// Whether `name` is a relative path that stays inside whichever folder it is joined to.
bool stays_inside(std::string_view name);

// From a file's name, relative to the checkpoint's folder, to the tensors that it is said to hold.
using WeightFiles = std::map<std::string, std::vector<std::string>>;

WeightFiles read_weights_index(const std::filesystem::path& path);

// The single file, else the shards of the index, else every *.safetensors. Throws if there are none.
WeightFiles find_weight_files(const std::filesystem::path& folder);

// The folder's one GGUF model, if `format` asks for it or the folder has no safetensors. Throws if there are several.
std::optional<std::filesystem::path> find_gguf_file(const std::filesystem::path& folder, WeightFormat format);

// Throws if the folder has weights in GGUF or a PyTorch format, and none in safetensors.
void refuse_other_weight_formats(const std::filesystem::path& folder);

}  // namespace estafet
