#include "model/dense.h"
#include "model/family_settings.h"

namespace estafet {
namespace {

// The first max_window_layers layers are the ones without a window.
std::vector<int> read_qwen_windows(const Settings& settings, int layers) {
  const int window = settings.flag("use_sliding_window").value_or(false) ? read_sliding_window(settings) : 0;
  return assign_windows(settings, layers, window, settings.integer("max_window_layers").value_or(28));
}

Blueprint describe_qwen2(const ModelConfig& config) {
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  AttentionSpec attention = read_attention_heads(settings, spec);
  attention.qkv_bias = true;
  return describe_dense(config, spec, attention, read_qwen_windows(settings, spec.layers));
}

Blueprint describe_qwen3(const ModelConfig& config) {
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  AttentionSpec attention = read_attention_heads(settings, spec, 128);
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias").value_or(false);
  attention.head_norms = spec.norm;
  return describe_dense(config, spec, attention, read_qwen_windows(settings, spec.layers));
}

}  // namespace

std::vector<Family> qwen_families() {
  return {{"Qwen2ForCausalLM", "qwen2", describe_qwen2}, {"Qwen3ForCausalLM", "qwen3", describe_qwen3}};
}

}  // namespace estafet
