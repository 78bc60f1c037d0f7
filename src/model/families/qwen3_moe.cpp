#include <algorithm>
#include <utility>

#include "model/family_settings.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/residual_layer.h"
#include "model/mixture_settings.h"

namespace estafet {
namespace {

constexpr std::string_view kQwen3MoeDefaults = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
  "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768})";

// Unlike in the dense models, a window applies to every layer.
AttentionSpec read_qwen3_moe_attention(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  AttentionSpec attention = read_attention_heads(settings, spec);
  attention.qkv_bias = attention.output_bias = settings.flag("attention_bias").value_or(false);
  attention.head_norms = spec.norm;
  attention.rope = read_whole_rope(config, attention.head_size);
  if (settings.flag("use_sliding_window").value_or(false)) attention.window = read_sliding_window(settings);
  read_layer_types(settings, spec.layers, {attention.window > 0 ? "sliding_attention" : "full_attention"});
  return attention;
}

Blueprint describe_qwen3_moe(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen3MoeDefaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  const AttentionSpec attention = read_qwen3_moe_attention(config, spec);
  require_silu(settings);
  require_number(settings, "shared_expert_intermediate_size", 0);
  const MlpSpec mlp{spec.hidden_size, settings.required_count("intermediate_size", kMaxMlpSize)};

  MixtureSpec mixture;
  if (has_experts(settings)) {
    mixture = read_mixture(settings, spec, {.experts = 128, .expert_size = 768, .routing = {.chosen = 8}});
    mixture.routing.normalize = settings.flag("norm_topk_prob").value_or(false);
  }
  const int step = settings.count("decoder_sparse_step").value_or(1);
  const std::vector<int> dense_layers = settings.integers("mlp_only_layers");
  return {spec, [=](const Loader& loader, int layer) {
            const bool sparse =
                mixture.experts > 0 && (layer + 1) % step == 0 && std::ranges::count(dense_layers, layer) == 0;
            auto mixer = load_self_attention(loader.under("self_attn"), attention, layer);
            auto block = sparse ? load_mixture(loader, mixture) : load_gated_mlp(loader.under("mlp"), mlp);
            return load_pre_norm_layer(loader, spec.hidden_size, spec.norm, std::move(mixer), std::move(block));
          }};
}

}  // namespace

std::vector<Family> qwen3_moe_families() { return {{"Qwen3MoeForCausalLM", "qwen3_moe", describe_qwen3_moe}}; }

}  // namespace estafet
