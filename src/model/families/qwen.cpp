#include "model/families/families.h"

namespace estafet {
namespace {

// The first max_window_layers layers are the ones without a window.
void assign_qwen_windows(const Settings& settings, DecoderSpec& spec) {
  const int window = settings.flag("use_sliding_window").value_or(false) ? read_sliding_window(settings) : 0;
  assign_windows(settings, window, settings.integer("max_window_layers").value_or(28), spec);
}

}  // namespace

DecoderSpec read_qwen2_spec(const ModelConfig& config) {
  DecoderSpec spec = read_decoder_spec(config);
  spec.qkv_bias = true;
  assign_qwen_windows(config.settings, spec);
  return spec;
}

DecoderSpec read_qwen3_spec(const ModelConfig& config) {
  DecoderSpec spec = read_decoder_spec(config, 128);
  spec.qkv_bias = spec.output_bias = config.settings.flag("attention_bias").value_or(false);
  spec.head_norms = true;
  assign_qwen_windows(config.settings, spec);
  return spec;
}

}  // namespace estafet
