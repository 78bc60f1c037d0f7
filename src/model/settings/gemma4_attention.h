#pragma once

#include <vector>

#include "model/family.h"
#include "model/layers/attention/self_attention.h"

namespace estafet {

// One for each layer. Head sizes and ropes go by the layer's type, and the last layers may share earlier ones' KV.
std::vector<AttentionSpec> read_gemma4_attention(const ModelConfig& config, const DecoderSpec& spec);

// Makes the decoder ready for such of the layers as share KV.
void declare_shared_kv(const std::vector<AttentionSpec>& layers, DecoderSpec& spec);

}  // namespace estafet
