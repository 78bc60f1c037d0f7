#include <cmath>
#include <optional>
#include <utility>

#include "model/layers/feed_forward/summed_blocks.h"
#include "model/layers/residual/layer_embeddings.h"
#include "model/layers/residual/residual_layer.h"
#include "model/layers/residual/scaled_layer.h"
#include "model/settings/common.h"
#include "model/settings/gemma.h"
#include "model/settings/gemma4_attention.h"
#include "model/settings/mixture.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kGemma4Defaults = R"({
  "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512, "sliding_window": 512,
  "max_position_embeddings": 131072, "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144,
  "tie_word_embeddings": true,
  "rope_parameters": {
    "sliding_attention": {"rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})";
constexpr std::string_view kUnifiedGemma4Defaults = R"({
  "sliding_window": 1024, "max_position_embeddings": 262144, "hidden_size_per_layer_input": 0})";

// Beside the dense MLP, if at all.
std::optional<Plan<FeedForward>> read_gemma4_experts(const Settings& settings, const DecoderSpec& spec, Gating gating) {
  if (!settings.flag("enable_moe_block").value_or(false)) return {};
  const bool old_key = !settings.has("moe_intermediate_size") && settings.has("expert_intermediate_size");
  MixtureSpec mixture = read_mixture(settings, spec, {.routing = {.normalize = true}},
                                     old_key ? "expert_intermediate_size" : "moe_intermediate_size");
  mixture.gating = gating;
  mixture.expert_factors = true;
  mixture.router_norm = {.epsilon = spec.norm.epsilon, .scale = static_cast<float>(1 / std::sqrt(spec.hidden_size))};
  return plan_mixture(mixture);
}

LayerEmbeddingSpec read_layer_embeddings(const Settings& settings, const DecoderSpec& spec, Gating gating) {
  constexpr std::string_view kSizeKey = "hidden_size_per_layer_input";
  constexpr std::string_view kRowsKey = "vocab_size_per_layer_input";
  if (settings.integer(kSizeKey).value_or(0) == 0) return {};
  const int rows = settings.required_count(kRowsKey, kMaxVocabularySize);
  if (rows < spec.vocabulary_size) settings.reject(kRowsKey, "it must be at least vocab_size");
  const int size = settings.required_count(kSizeKey, kMaxMlpSize / spec.layers);
  return {spec.hidden_size, spec.layers, size, rows, spec.norm, gating};
}

Blueprint describe_gemma4(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGemma4Defaults);
  const Settings& settings = config.settings;
  DecoderSpec spec = read_gemma_spec(settings, {"final_logit_softcapping", "per_layer_config"});
  const std::vector<AttentionSpec> attention = read_gemma4_attention(config, spec);
  declare_shared_kv(attention, spec);
  const MlpSpec mlp = read_gemma_mlp(settings, spec);
  MlpSpec borrowers_mlp = mlp;
  if (settings.flag("use_double_wide_mlp").value_or(false)) borrowers_mlp.size *= 2;
  const std::optional<Plan<FeedForward>> experts = read_gemma4_experts(settings, spec, mlp.gating);
  const LayerEmbeddingSpec embeddings = read_layer_embeddings(settings, spec, mlp.gating);
  spec.entry_columns = embeddings.columns();

  const auto load_layer = [=](const Loader& loader, int layer) {
    const auto norm = [&](const char* name) { return loader.norm(name, spec.hidden_size, spec.norm); };
    Blocks blocks{load_self_attention(loader, attention[layer], layer),
                  load_mlp(loader.under("mlp"), attention[layer].kv_layer ? borrowers_mlp : mlp)};
    ResidualBranch first{norm("input_layernorm"), norm("post_attention_layernorm")};
    ResidualBranch second{norm("pre_feedforward_layernorm"), norm("post_feedforward_layernorm")};
    if (experts) {
      NormedBlock dense{std::move(second.input_norm), std::move(blocks.feed_forward),
                        norm("post_feedforward_layernorm_1")};
      NormedBlock routed{norm("pre_feedforward_layernorm_2"), (*experts)(loader, layer),
                         norm("post_feedforward_layernorm_2")};
      second.input_norm = nullptr;
      blocks.feed_forward = make_summed_blocks(std::move(dense), std::move(routed));
    }
    std::unique_ptr<Layer> whole = make_residual_layer(std::move(first), std::move(second), std::move(blocks));
    if (embeddings.size > 0) whole = with_layer_embedding(loader, embeddings, layer, std::move(whole));
    return make_scaled_layer(std::move(whole), spec.hidden_size, loader.number("layer_scalar"));
  };
  Blueprint blueprint{spec, load_layer};
  if (embeddings.size > 0) {
    blueprint.load_entry = [=](const Loader& at) { return load_layer_embeddings(at, embeddings); };
  }
  return blueprint;
}

Blueprint describe_unified_gemma4(const ModelConfig& given) {
  return describe_gemma4(with_defaults(given, kUnifiedGemma4Defaults));
}

}  // namespace

std::vector<Family> gemma4_families() {
  return {{"Gemma4ForCausalLM", "gemma4_text", describe_gemma4},
          {"Gemma4ForConditionalGeneration", "gemma4", describe_gemma4},
          {"Gemma4UnifiedForCausalLM", "gemma4_unified_text", describe_unified_gemma4},
          {"Gemma4UnifiedForConditionalGeneration", "gemma4_unified", describe_unified_gemma4}};
}

}  // namespace estafet
