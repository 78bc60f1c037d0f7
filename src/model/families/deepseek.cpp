#include "model/settings/common.h"
#include "model/settings/latent.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kDeepseekV2Defaults = R"({"q_lora_rank": 1536, "topk_method": "greedy"})";
constexpr std::string_view kDeepseekV3Defaults =
    R"({"q_lora_rank": 1536, "first_k_dense_replace": 3, "rope_interleave": true, "max_position_embeddings": 4096})";
constexpr std::string_view kDeepseekV32Defaults = R"({
  "q_lora_rank": 1536, "first_k_dense_replace": 3, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 64,
  "max_position_embeddings": 163840})";
constexpr FeedForwardKind kDeepseekV2Experts{
    .routing = {.scoring = Scoring::kSoftmax, .group_leaders = 1}, .experts = 64, .shared_experts = 2};
constexpr FeedForwardKind kDeepseekV3Experts{
    .routing =
        {.chosen = 8, .scoring = Scoring::kSigmoid, .groups = 8, .kept_groups = 4, .normalize = true, .scale = 2.5F},
    .experts = 256};

MlaSpec read_deepseek_attention(const ModelConfig& config, const DecoderSpec& spec) {
  MlaSpec mla = read_mla(config.settings, spec);
  read_mla_rope(config, mla);
  mla.interleaved = true;
  return mla;
}

Blueprint describe_deepseek_v2(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kDeepseekV2Defaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  settings.require_flag("rope_interleave", true);
  const MlaSpec mla = read_deepseek_attention(config, spec);
  return pre_norm_decoder(spec, {plan_mla(mla), read_deepseek_feed_forward(settings, spec, kDeepseekV2Experts)});
}

Blueprint describe_deepseek_v3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kDeepseekV3Defaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  if (settings.has("index_topk")) settings.reject("index_topk", "only DeepseekV32ForCausalLM has an indexer");
  MlaSpec mla = read_deepseek_attention(config, spec);
  mla.interleaved = settings.flag("rope_interleave").value_or(false);
  return pre_norm_decoder(spec, {plan_mla(mla), read_deepseek_feed_forward(settings, spec, kDeepseekV3Experts)});
}

void require_plain_indexers(const Settings& settings, int layers) {
  settings.require_flag("indexer_rope_interleave", false);
  settings.require_number("index_topk_freq", 1);
  for (const std::string_view key : {"index_topk_pattern", "indexer_types"}) {
    if (settings.has(key)) settings.reject(key, "each layer must have its own indexer", ErrorKind::kUnsupported);
  }
  read_layer_types(settings, layers, {"indexed_attention", "deepseek_sparse_attention"});
}

Blueprint describe_deepseek_v32(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kDeepseekV32Defaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  settings.require_flag("rope_interleave", true);
  require_plain_indexers(settings, spec.layers);
  MlaSpec mla = read_deepseek_attention(config, spec);
  mla.indexer = read_indexer(settings, spec.hidden_size, mla.shared_key_size);
  return pre_norm_decoder(spec, {plan_mla(mla), read_deepseek_feed_forward(settings, spec, kDeepseekV3Experts)});
}

}  // namespace

std::vector<Family> deepseek_families() {
  return {{"DeepseekV2ForCausalLM", "deepseek_v2", describe_deepseek_v2},
          {"DeepseekV3ForCausalLM", "deepseek_v3", describe_deepseek_v3},
          {"DeepseekV32ForCausalLM", "deepseek_v32", describe_deepseek_v32},
          // Its text model is DeepSeek-V3's.
          {"KimiK25ForConditionalGeneration", "kimi_k25", describe_deepseek_v3, "Kimi_K25ForConditionalGeneration"}};
}

}  // namespace estafet
