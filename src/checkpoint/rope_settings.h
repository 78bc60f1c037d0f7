#pragma once

#include <cstdint>

#include "checkpoint/settings.h"

namespace estafet {

enum class RopeScaling : uint8_t { kNone, kLinear, kDynamic, kLlama3, kYarn, kLongRope };

// A configuration's rotary embedding, whether it is spelt rope_theta and rope_scaling, or rope_parameters.
struct RopeSettings {
  RopeScaling scaling = RopeScaling::kNone;
  double theta = 0;
  double factor = 1;
  int original_length = 0;  // the context before scaling
  int scaled_length = 0;
  Settings parameters;  // for those that only one scaling has
};

RopeSettings read_rope_settings(const Settings& config);

}  // namespace estafet
