#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/types.h"
#include "checkpoint/settings.h"

namespace estafet {

// Either may have the image processor's settings. The second is the newer, and wins.
inline constexpr std::array kProcessorFiles{"preprocessor_config.json", "processor_config.json"};

enum class VisionFamily : uint8_t { kSmolVlm, kGemma3, kQwen3Vl };

// A transformer over the patches of a picture.
struct TowerConfig {
  int layers = 0;
  int hidden_size = 0;
  int heads = 0;
  int mlp_size = 0;
  bool exact_gelu = false;
  float epsilon = 0;
  int patch_size = 0;  // in pixels, along a side
  int table_side = 0;  // of the square of learned positions
  int merge = 1;       // a square of patches with this side becomes one token

  // Only Qwen's has these.
  int frames = 1;  // a patch spans so many frames of a video, and a picture fills them all
  double rope_theta = 0;
  std::vector<int> deep_layers;  // the result of the i-th of these is added to that of the text model's layer i

  // A byte becomes (byte * rescale - mean) / deviation.
  double rescale = 1;
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> deviation{1, 1, 1};
};

// How a checkpoint takes images.
struct VisionConfig {
  VisionFamily family;
  Settings processor;
  TowerConfig tower;
  int output_size = 0;  // the text model's hidden size
  int tile_size = 0;    // in pixels, the side of the square that the tower takes; 0 if it takes any size
  TokenId image_token = 0;
  TokenId start_token = 0;  // SmolVLM's configuration does not name these two
  TokenId end_token = 0;
  std::optional<std::array<int, 2>> rope_sections;  // see RopeGrid

  // An image's tokens see each other in both directions.
  bool is_mutual() const { return family == VisionFamily::kGemma3; }
  int tile_tokens() const { return (tower.table_side / tower.merge) * (tower.table_side / tower.merge); }
};

// `settings` are those of `folder`/config.json, and have a vision_config. Throws an Error that says what is missing or
// is not implemented.
VisionConfig read_vision_config(const std::filesystem::path& folder, const Settings& settings);

}  // namespace estafet
