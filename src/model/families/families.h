#pragma once

#include "model/decoder_spec.h"

namespace estafet {

DecoderSpec read_llama_spec(const ModelConfig& config);
DecoderSpec read_mistral_spec(const ModelConfig& config);
DecoderSpec read_qwen2_spec(const ModelConfig& config);
DecoderSpec read_qwen3_spec(const ModelConfig& config);

}  // namespace estafet
