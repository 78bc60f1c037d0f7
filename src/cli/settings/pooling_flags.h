#pragma once

#include <optional>

#include "cli/flags/flags.h"
#include "model/pooling/plan.h"

namespace estafet {

FlagTable pooling_flags();

// --runner, --convert and --pooler-config.
struct PoolingSettings {
  PoolingWishes wishes;
  std::optional<bool> activates;
  std::optional<int> dimensions;
  std::optional<double> logit_mean;
  std::optional<double> logit_sigma;
};

// Throws an Error that names the flag at fault.
PoolingSettings read_pooling_settings(const Flags& flags);

}  // namespace estafet
