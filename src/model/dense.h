#pragma once

#include <vector>

#include "model/family.h"
#include "model/layers/self_attention.h"

namespace estafet {

// A pre-norm transformer with rotary attention and a SiLU-gated MLP. `attention` needs no rope yet, and `windows` has
// one for each layer.
Blueprint describe_dense(const ModelConfig& config, const DecoderSpec& spec, AttentionSpec attention,
                         std::vector<int> windows, bool mlp_bias = false);

}  // namespace estafet
