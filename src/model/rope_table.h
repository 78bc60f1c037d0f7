#pragma once

#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/rope_settings.h"

namespace estafet {

// One table serves every sequence, so a token's rotation depends on its position alone.
struct RopeTable {
  std::vector<float> inverse_frequencies;  // one for each pair of a head's elements
  float scale = 1;                         // of the cosine and the sine

  bool operator==(const RopeTable&) const = default;
};

// For a rope that turns `head_size` elements, an even number.
RopeTable make_rope_table(const ModelConfig& config, const RopeSettings& rope, int head_size);

}  // namespace estafet
