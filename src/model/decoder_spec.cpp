#include "model/decoder_spec.h"

#include <fmt/ranges.h>

#include <cmath>
#include <string_view>

#include "base/error.h"

namespace estafet {
namespace {

// Far above any real model, and low enough that sizes derived from them fit their types.
constexpr int kMaxLayers = 1024;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadSize = 512;
constexpr int kMaxHiddenSize = 1 << 16;
constexpr int kMaxMlpSize = 1 << 18;
constexpr int kMaxVocabularySize = 1 << 21;

void refuse_other_variants(const Settings& settings) {
  if (const std::string name = settings.text("hidden_act").value_or("silu"); name != "silu" && name != "swish") {
    settings.reject("hidden_act", "only silu is supported", ErrorKind::kUnsupported);
  }
  if (!settings.flag("is_causal").value_or(true)) {
    settings.reject("is_causal", "only causal attention is supported", ErrorKind::kUnsupported);
  }
  if (settings.flag("rope_interleaved").value_or(false)) {
    settings.reject("rope_interleaved", "only false is supported", ErrorKind::kUnsupported);
  }
  for (const std::string_view key : {"dual_chunk_attention_config", "attention_chunk_size", "llama_4_scaling",
                                     "attn_logit_softcapping", "final_logit_softcapping", "per_layer_config"}) {
    if (settings.has(key)) settings.reject(key, "that setting is not supported", ErrorKind::kUnsupported);
  }
}

void read_heads(const Settings& settings, std::optional<int> default_head_size, DecoderSpec& spec) {
  spec.heads = settings.required_count("num_attention_heads", kMaxHeads);
  spec.kv_heads = settings.count("num_key_value_heads").value_or(spec.heads);
  if (spec.heads % spec.kv_heads != 0) {
    settings.reject("num_key_value_heads", fmt::format("it must divide num_attention_heads ({})", spec.heads));
  }
  const std::optional<int> given = settings.has("head_dim") ? settings.count("head_dim") : default_head_size;
  if (!given && spec.hidden_size % spec.heads != 0) {
    settings.reject("num_attention_heads", fmt::format("it must divide hidden_size ({})", spec.hidden_size));
  }
  spec.head_size = given.value_or(spec.hidden_size / spec.heads);
  if (spec.head_size % 2 != 0 || spec.head_size > kMaxHeadSize) {
    settings.reject(given ? "head_dim" : "num_attention_heads",
                    fmt::format("a head's size ({}) must be even and at most {}", spec.head_size, kMaxHeadSize));
  }
}

}  // namespace

int64_t DecoderSpec::parameters() const {
  const int64_t hidden = hidden_size;
  const int64_t qkv = query_size() + 2 * kv_size();
  const int64_t attention = hidden * (qkv + query_size()) + (qkv_bias ? qkv : 0) + (output_bias ? hidden : 0);
  const int64_t mlp = 3 * hidden * mlp_size + (mlp_bias ? 2 * mlp_size + hidden : 0);
  const int64_t norms = 2 * hidden + (head_norms ? 2 * head_size : 0);
  return layers() * (attention + mlp + norms) + hidden + hidden * vocabulary_size * (tied_embeddings ? 1 : 2);
}

std::string DecoderSpec::fingerprint() const {
  return fmt::format("decoder {} {} {} {} {} {} {}", heads, kv_heads, head_size, norm_epsilon, windows,
                     rope.inverse_frequencies, rope.scale);
}

DecoderSpec read_decoder_spec(const ModelConfig& config, std::optional<int> default_head_size) {
  const Settings& settings = config.settings;
  refuse_other_variants(settings);
  DecoderSpec spec;
  spec.vocabulary_size = settings.required_count("vocab_size", kMaxVocabularySize);
  spec.hidden_size = settings.required_count("hidden_size", kMaxHiddenSize);
  spec.mlp_size = settings.required_count("intermediate_size", kMaxMlpSize);
  spec.windows.resize(settings.required_count("num_hidden_layers", kMaxLayers));
  spec.norm_epsilon = static_cast<float>(settings.positive("rms_norm_eps").value_or(1e-6));
  if (!std::isnormal(spec.norm_epsilon)) settings.reject("rms_norm_eps", "it must be within the range of float32");
  spec.tied_embeddings = settings.flag("tie_word_embeddings").value_or(false);
  read_heads(settings, default_head_size, spec);
  spec.rope = make_rope_table(config, spec.head_size);
  return spec;
}

int read_sliding_window(const Settings& settings) {
  return settings.is_null("sliding_window") ? 0 : settings.count("sliding_window").value_or(4096);
}

void assign_windows(const Settings& settings, int window, int first_layer, DecoderSpec& spec) {
  const std::vector<std::string> types = settings.texts("layer_types");
  if (settings.has("layer_types") && count_of(types) < spec.layers()) {
    settings.reject("layer_types", fmt::format("num_hidden_layers is {}", spec.layers()));
  }
  for (int layer = 0; layer < spec.layers(); ++layer) {
    const bool sliding = types.empty() ? layer >= first_layer : types[layer] == "sliding_attention";
    spec.windows[layer] = sliding ? window : 0;
    if (types.empty() || types[layer] == "full_attention") continue;
    if (!sliding) {
      settings.reject("layer_types", fmt::format("{} is not supported", types[layer]), ErrorKind::kUnsupported);
    }
    if (window == 0) settings.reject("layer_types", "the configuration turns on no sliding_window");
  }
}

}  // namespace estafet
