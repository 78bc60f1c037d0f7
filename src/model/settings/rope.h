#pragma once

#include "checkpoint/config.h"
#include "checkpoint/rope_settings.h"
#include "model/loading/loader.h"

namespace estafet {

// For a family whose rope turns the whole head, which has an even size.
RopeTable read_whole_rope(const ModelConfig& config, int head_size);
// For a family whose rope turns a part of a head, as far as partial_rotary_factor says.
RopeTable read_partial_rope(const ModelConfig& config, int head_size, double default_share);
// The same two for a rope that has been read.
RopeTable make_whole_rope(const ModelConfig& config, const RopeSettings& rope, int head_size);
RopeTable make_partial_rope(const ModelConfig& config, const RopeSettings& rope, int head_size, double default_share);

}  // namespace estafet
