#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "model/layers/feed_forward/mlp.h"
#include "model/layers/residual/extra_embeddings.h"
#include "model/layers/residual/residual_layer.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/gemma.h"
#include "model/settings/mixture.h"
#include "model/settings/rope.h"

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

// For each layer, the settings in which it differs from the rest. save_pretrained lists them in per_layer_config.
std::vector<Json> read_head_overrides(const Settings& settings, const LayerSet& slides) {
  const int layers = count_of(slides);
  std::vector<Json> overrides(layers, Json::object());
  const std::optional<Settings> listed = settings.object("per_layer_config");
  if (!listed) {
    Json full{{"head_dim", settings.required_count("global_head_dim", kMaxHeadSize)}};
    if (settings.flag("attention_k_eq_v").value_or(false) && settings.has("num_global_key_value_heads")) {
      full["num_key_value_heads"] = settings.required_count("num_global_key_value_heads", kMaxHeads);
    }
    for (int layer = 0; layer < layers; ++layer) {
      if (!slides[layer]) overrides[layer] = full;
    }
    return overrides;
  }
  for (const std::string& key : listed->keys()) {
    int layer = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, layer).ptr != end || layer < 0) listed->reject(key, "that names no layer");
    const std::optional<Settings> own = listed->object(key);
    if (!own || layer >= layers) continue;
    own->require_known_keys(std::to_array<std::string_view>({"head_dim", "num_key_value_heads"}));
    overrides[layer] = own->json();
  }
  return overrides;
}

// Each of the last layers takes the cache of the last layer of its type that has one.
void share_last_layers_kv(const Settings& settings, const LayerSet& slides, std::vector<AttentionSpec>& layers) {
  constexpr std::string_view kKey = "num_kv_shared_layers";
  const int shared = settings.integer(kKey).value_or(0);
  if (shared < 0 || shared > count_of(layers)) settings.reject(kKey, "it must be from 0 to num_hidden_layers");
  const int first_borrower = count_of(layers) - shared;
  for (int layer = first_borrower; layer < count_of(layers); ++layer) {
    int lender = first_borrower - 1;
    while (lender >= 0 && slides[lender] != slides[layer]) --lender;
    if (lender < 0) settings.reject(kKey, fmt::format("no earlier layer of layer {}'s type has KV of its own", layer));
    layers[layer] = layers[lender];
    layers[layer].kv_layer = lender;
  }
}

// One for each layer. Head sizes and ropes go by the layer's type, and the last layers may share earlier ones' KV.
std::vector<AttentionSpec> read_gemma4_attention(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  // Only an image's tokens see one another.
  settings.require_text("use_bidirectional_attention", {"vision"});
  LayerSet slides = read_sliding_layers(settings, spec.layers, [](int layer) { return (layer + 1) % 6 != 0; });
  slides.back() = false;  // as in transformers, whatever layer_types says
  const std::vector<Json> overrides = read_head_overrides(settings, slides);
  Json usual = Json::object();
  for (const char* key : {"num_attention_heads", "num_key_value_heads", "head_dim", "attention_bias"}) {
    if (const Json* value = settings.find(key)) usual[key] = *value;
  }

  std::vector<AttentionSpec> layers(spec.layers);
  for (int layer = 0; layer < spec.layers; ++layer) {
    Json own = usual;
    own.update(overrides[layer]);
    AttentionSpec& attention = layers[layer];
    attention = read_attention(Settings(own, settings.origin()), spec, {.reads_bias = true, .head_norms = true});
    attention.scale = 1;
    attention.value_norm = true;
    attention.keys_as_values = !slides[layer] && settings.flag("attention_k_eq_v").value_or(false);
    if (slides[layer]) attention.window = settings.required_count("sliding_window");
    const RopeSettings rope = read_rope_settings(settings, slides[layer] ? "sliding_attention" : "full_attention");
    attention.rope = make_whole_rope(config, rope, attention.head_size);
  }
  share_last_layers_kv(settings, slides, layers);
  return layers;
}

// Tells the decoder which layers share KV.
void declare_shared_kv(const std::vector<AttentionSpec>& layers, DecoderSpec& spec) {
  for (int layer = 0; layer < spec.layers; ++layer) {
    const std::optional<int> lender = layers[layer].kv_layer;
    if (!lender) continue;
    if (!spec.shared_kv) spec.shared_kv = {*lender, layer};
    spec.shared_kv->first_lender = std::min(spec.shared_kv->first_lender, *lender);
    // Published checkpoints still have these.
    for (const char* module : {"k_proj", "v_proj", "k_norm"}) {
      spec.spare_tensors.push_back(fmt::format(".layers.{}.self_attn.{}.", layer, module));
    }
  }
}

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
