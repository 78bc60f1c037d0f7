#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "checkpoint/settings.h"

namespace estafet {

enum class RopeScaling : uint8_t { kNone, kLinear, kDynamic, kLlama3, kYarn, kLongRope, kProportional };

// A configuration's rotary embedding, whether it is spelt rope_theta and rope_scaling, or rope_parameters.
struct RopeSettings {
  RopeScaling scaling = RopeScaling::kNone;
  double theta = 0;
  double factor = 1;
  int declared_length = 0;  // max_position_embeddings
  int original_length = 0;  // the context before scaling
  int scaled_length = 0;
  std::optional<double> turned_share;  // of a head: partial_rotary_factor
  bool for_one_type = false;           // of layer: each type has its own parameters
  Settings parameters;                 // for those that only one scaling has
  double temperature_growth = 0;       // llama_4_scaling_beta, which only a family that has a temperature may take
};

// The partial_rotary_factor of `settings` itself.
std::optional<double> read_turned_share(const Settings& settings);

// `layer_type` picks among parameters that are given for each type of layer. Without it, full attention's are read.
RopeSettings read_rope_settings(const Settings& config, std::string_view layer_type = {});

}  // namespace estafet
