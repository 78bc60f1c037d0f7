#include "model/families/families.h"

namespace estafet {

DecoderSpec read_llama_spec(const ModelConfig& config) {
  DecoderSpec spec = read_decoder_spec(config);
  spec.qkv_bias = spec.output_bias = config.settings.flag("attention_bias").value_or(false);
  spec.mlp_bias = config.settings.flag("mlp_bias").value_or(false);
  assign_windows(config.settings, 0, 0, spec);
  return spec;
}

DecoderSpec read_mistral_spec(const ModelConfig& config) {
  DecoderSpec spec = read_decoder_spec(config);
  assign_windows(config.settings, read_sliding_window(config.settings), 0, spec);
  return spec;
}

}  // namespace estafet
