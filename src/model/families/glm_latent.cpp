#include "model/layers/residual/residual_layer.h"
#include "model/settings/common.h"
#include "model/settings/latent.h"

namespace estafet {
namespace {

// GLM-4.7-Flash and GLM-5, which attend as DeepSeek-V3 and V3.2 do.

// What transformers assumes for a key that is absent.
constexpr std::string_view kGlmLiteDefaults = R"({
  "q_lora_rank": 768, "first_k_dense_replace": 1, "rope_interleave": true, "rms_norm_eps": 1e-5,
  "max_position_embeddings": 202752})";
constexpr std::string_view kGlmDsaDefaults = R"({
  "q_lora_rank": 2048, "first_k_dense_replace": 3, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32,
  "rms_norm_eps": 1e-5, "max_position_embeddings": 202752})";
constexpr FeedForwardKind kGlmLiteExperts{
    .routing = {.chosen = 4, .scoring = Scoring::kSigmoid, .normalize = true, .scale = 1.8F}, .experts = 64};
constexpr FeedForwardKind kGlmDsaExperts{
    .routing = {.chosen = 8, .scoring = Scoring::kSigmoid, .normalize = true, .scale = 2.5F}, .experts = 256};

Blueprint describe_glm4_moe_lite(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGlmLiteDefaults);
  const Settings& settings = config.settings;
  settings.require_absent("index_topk");
  const DecoderSpec spec = read_decoder_spec(settings);
  MlaSpec mla = read_mla(settings, spec);
  read_mla_rope(config, mla);
  mla.interleaved = settings.flag("rope_interleave").value_or(false);
  return pre_norm_decoder(spec, {plan_mla(mla), read_deepseek_feed_forward(settings, spec, kGlmLiteExperts)});
}

IndexedLayers read_glm_dsa_attention(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  for (const char* key : {"rope_interleave", "indexer_rope_interleave"}) settings.require_flag(key, true);
  read_layer_types(settings, spec.layers, {"indexed_attention", "deepseek_sparse_attention"});
  MlaSpec mla = read_mla(settings, spec);
  read_mla_rope(config, mla);
  mla.indexer = read_indexer(settings, spec.hidden_size, mla.shared_key_size);
  mla.interleaved = mla.indexer->interleaved = true;
  return read_indexed_layers(settings, LayerSet(spec.layers, true), mla);
}

Blueprint describe_glm_moe_dsa(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGlmDsaDefaults);
  DecoderSpec spec = read_decoder_spec(config.settings);
  const IndexedLayers attention = read_glm_dsa_attention(config, spec);
  spec.entry_columns = attention.selection_columns;
  spec.spare_tensors = attention.spare_tensors;
  const Blueprint plain =
      pre_norm_decoder(spec, {attention.plan, read_deepseek_feed_forward(config.settings, spec, kGlmDsaExperts)});
  return {spec, [plain](const Loader& loader, int layer) {
            return carry_selection(plain.load_layer(loader, layer), plain.spec.hidden_size);
          }};
}

}  // namespace

std::vector<Family> glm_latent_families() {
  return {{"Glm4MoeLiteForCausalLM", "glm4_moe_lite", describe_glm4_moe_lite},
          {"GlmMoeDsaForCausalLM", "glm_moe_dsa", describe_glm_moe_dsa}};
}

}  // namespace estafet
