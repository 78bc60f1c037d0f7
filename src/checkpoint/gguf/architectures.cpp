#include "checkpoint/gguf/architectures.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config.h"

// Where the converter leaves a setting out, these give it the value of the published models, as llama.cpp does.
namespace estafet::gguf {
namespace {

constexpr const char* kKvHeadsKey = "attention.head_count_kv";
constexpr const char* kIndexersKey = "attention.indexer.types";
constexpr const char* kWindowKey = "attention.sliding_window";
constexpr const char* kPatternKey = "attention.sliding_window_pattern";

// Unless the file lists the layers with a window, the last of each `period` has none.
void translate_windows(const ModelKeys& keys, Json& config, int period) {
  keys.copy({{kWindowKey, "sliding_window"}}, config);
  const bool listed = keys.has(kPatternKey) && keys.find(kPatternKey)->is_array();
  if (listed) {
    config["layer_types"] = keys.name_layers(kPatternKey, "sliding_attention", "full_attention");
    return;
  }
  period = config.contains("sliding_window") ? keys.count(kPatternKey).value_or(period) : 1;
  for (int layer = 1, layers = keys.layers(); layer <= layers; ++layer) {
    config["layer_types"].push_back(layer % period != 0 ? "sliding_attention" : "full_attention");
  }
}

void translate_rotary_layers(const ModelKeys& keys, Json& config) {
  if (keys.has("attention.rope_pattern")) config["no_rope_layers"] = keys.by_layer("attention.rope_pattern");
}

// DeepSeek's mixture, which many others have taken up.
void translate_routing(const ModelKeys& keys, Json& config) {
  const std::map<int, const char*> scorings{{1, "softmax"}, {2, "sigmoid"}, {4, "sqrtsoftplus"}};
  if (const int scoring = keys.count_or_zero("expert_gating_func"); scoring != 0) {
    if (!scorings.contains(scoring)) {
      keys.reject("expert_gating_func", "that is not supported", ErrorKind::kUnsupported);
    }
    config["scoring_func"] = scorings.at(scoring);
  }
  config["first_k_dense_replace"] = keys.count_or_zero("leading_dense_block_count");
  config["n_shared_experts"] = keys.count_or_zero("expert_shared_count");
  config["norm_topk_prob"] = keys.flag("expert_weights_norm").value_or(false);
  for (const char* key : {"n_group", "topk_group", "routed_scaling_factor"}) config[key] = 1;
  keys.copy({{"expert_group_count", "n_group"},
             {"expert_group_used_count", "topk_group"},
             {"expert_weights_scale", "routed_scaling_factor"}},
            config);
}

void translate_indexer(const ModelKeys& keys, Json& config) {
  keys.copy({{"attention.indexer.head_count", "index_n_heads"},
             {"attention.indexer.key_length", "index_head_dim"},
             {"attention.indexer.top_k", "index_topk"},
             {"attention.indexer.kpool", "index_kpool"}},
            config);
  if (keys.has(kIndexersKey)) config["indexer_types"] = keys.name_layers(kIndexersKey, "full", "shared");
}

void translate_hyper_connections(const ModelKeys& keys, Json& config) {
  keys.copy({{"hyper_connection.count", "hc_mult"},
             {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"},
             {"hyper_connection.epsilon", "hc_eps"}},
            config);
}

void translate_swiglu_limit(const ModelKeys& keys, Json& config) {
  for (const char* key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"}) {
    for (const double limit : keys.positives(key)) {
      if (config.value("swiglu_limit", limit) != limit) {
        keys.reject(key, "all layers must have the same limit", ErrorKind::kUnsupported);
      }
      config["swiglu_limit"] = limit;
    }
  }
}

void translate_llama(const ModelKeys& keys, Json& config) {
  keys.copy({{kWindowKey, "sliding_window"}}, config);
  if (config.contains("sliding_window")) config["model_type"] = "mistral";
  if (config["num_experts"] != 0) config["model_type"] = "mixtral";
}

void translate_mistral3(const ModelKeys& keys, Json& config) {
  keys.copy({{"attention.temperature_scale", "llama_4_scaling_beta"}}, config["rope_scaling"]);
  if (config["rope_scaling"].contains("llama_4_scaling_beta")) config["model_type"] = "ministral3";
}

void translate_llama4(const ModelKeys& keys, Json& config) {
  config["intermediate_size_mlp"] = keys.required_count("feed_forward_length");
  config["intermediate_size"] = keys.required_count("expert_feed_forward_length");
  config["interleave_moe_layer_step"] = keys.required_count("interleave_moe_layer_step");
  config["use_qk_norm"] = config["num_experts"] != 128;  // all but Maverick
  if (keys.integer(kWindowKey) == 0) config["attention_chunk_size"] = nullptr;
  translate_rotary_layers(keys, config);
}

void translate_qwen_experts(const ModelKeys& keys, Json& config) {
  keys.copy({{"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}}, config);
  config["norm_topk_prob"] = config["model_type"] != "qwen2_moe";
}

void translate_qwen_hybrid(const ModelKeys& keys, Json& config) {
  const DeltaNetSizes net = keys.delta_net();
  config["linear_num_value_heads"] = net.heads;
  config["linear_num_key_heads"] = net.key_heads;
  config["linear_value_head_dim"] = net.value_size;
  keys.copy({{"ssm.state_size", "linear_key_head_dim"},
             {"ssm.conv_kernel", "linear_conv_kernel_dim"},
             {"full_attention_interval", "full_attention_interval"}},
            config);
  if (const char* key = "attention.recurrent_layers"; keys.has(key)) {
    config["layer_types"] = keys.name_layers(key, "linear_attention", "full_attention");
  }
  translate_qwen_experts(keys, config);
}

void translate_qwen4(const ModelKeys& keys, Json& config) {
  translate_qwen_hybrid(keys, config);
  config["output_gate_type"] = "sigmoid";
  config["layer_types"] = keys.name_layers("attention.compress_ratios", "full_attention", "linear_attention");
  keys.copy({{"hyper_connection.count", "hc_count"},
             {"hyper_connection.low_rank", "hc_lowrank"},
             {"attention.indexer.head_count", "indexer_n_heads"},
             {"attention.indexer.key_length", "indexer_head_dim"},
             {"attention.indexer.top_k", "indexer_budget"},
             {"attention.compress_ratios", "indexer_compress_ratio"},
             {"ple.ngram_size", "ngram_size"},
             {"ple.heads_per_ngram", "heads_per_ngram"},
             {"ple.conv_kernel", "ple_conv_kernel_size"}},
            config);
  const std::vector<int> layers = keys.integers("ple.layers");
  if (layers.empty()) return;
  const std::vector<int> head_rows = keys.integers("ple.head_vocab_sizes");
  if (layers.size() > 1 || head_rows.empty()) keys.reject("ple.layers", "it must be one, with ple.head_vocab_sizes");
  config["ple_layer_ids"] = int64_t{layers.front()} + 1;
  config["ngram_vocab_size_base"] = head_rows.front();
  config["ple_embed_dim"] = head_rows.size() * keys.required_count("embedding_length_per_layer_input");
  config[kTextEndTokenKey] = keys.count_or_zero("ple.eos_token_id");
}

// Only the 27B models scale attention by another size than a head's. They are known by their number of layers.
void translate_gemma(const ModelKeys& keys, Json& config, int period, int layers_of_27b) {
  translate_windows(keys, config, period);
  config["query_pre_attn_scalar"] = keys.layers() == layers_of_27b ? keys.required_count("embedding_length") /
                                                                         keys.required_count("attention.head_count")
                                                                   : keys.head_size();
  keys.copy({{"attn_logit_softcapping", "attn_logit_softcapping"},
             {"final_logit_softcapping", "final_logit_softcapping"},
             {"rope.freq_base_swa", "rope_local_base_freq"}},
            config);
}

void translate_gemma2(const ModelKeys& keys, Json& config) { translate_gemma(keys, config, 2, 46); }
void translate_gemma3(const ModelKeys& keys, Json& config) { translate_gemma(keys, config, 6, 62); }

// The common keys are of full attention.
void translate_gemma4(const ModelKeys& keys, Json& config) {
  translate_windows(keys, config, 6);
  Json full = std::exchange(config["rope_scaling"], nullptr);
  keys.copy({{"rope.freq_base", "rope_theta"}}, full);
  config["rope_parameters"] = {
      {"full_attention", full},
      {"sliding_attention", {{"rope_theta", keys.positive("rope.freq_base_swa").value_or(1e4)}}}};
  const int sliding_size = keys.required_count("attention.key_length_swa");
  keys.require_number("rope.dimension_count_swa", sliding_size);
  const std::vector<int> kv_heads = keys.by_layer(kKvHeadsKey);
  for (size_t layer = 0; layer < kv_heads.size(); ++layer) {
    const bool slides = config["layer_types"][layer] == "sliding_attention";
    config["per_layer_config"][std::to_string(layer)] = {{"head_dim", slides ? sliding_size : keys.head_size()},
                                                         {"num_key_value_heads", kv_heads[layer]}};
    if (slides || config.contains("attention_k_eq_v")) continue;
    config["attention_k_eq_v"] = !keys.has_tensor(fmt::format("blk.{}.attn_v.weight", layer)) &&
                                 !keys.has_tensor(fmt::format("blk.{}.attn_qkv.weight", layer));
  }
  const std::vector<int> widths = keys.by_layer("feed_forward_length");
  config["intermediate_size"] = widths.front();
  config["use_double_wide_mlp"] = widths.back() != widths.front();
  config["enable_moe_block"] = config["num_experts"] != 0;
  config["num_kv_shared_layers"] = keys.count_or_zero("attention.shared_kv_layers");
  config["hidden_size_per_layer_input"] = keys.count_or_zero("embedding_length_per_layer_input");
  config["vocab_size_per_layer_input"] = Json(config["vocab_size"]);
  keys.copy({{"final_logit_softcapping", "final_logit_softcapping"}}, config);
}

void translate_gpt_oss(const ModelKeys& keys, Json& config) {
  translate_windows(keys, config, 2);
  config["intermediate_size"] = keys.required_count("expert_feed_forward_length");
  Json& scaling = config["rope_scaling"];
  if (scaling["rope_type"] == "yarn" && !scaling.contains("truncate")) scaling["truncate"] = false;
}

void translate_gpt2(const ModelKeys& keys, Json& config) {
  config["n_inner"] = keys.required_count("feed_forward_length");
  config["gguf_upright_projections"] = true;
}

void translate_phi3(const ModelKeys& keys, Json& config) {
  config["original_max_position_embeddings"] = keys.required_count("context_length");
  keys.copy(
      {{kWindowKey, "sliding_window"}, {"rope.scaling.original_context_length", "original_max_position_embeddings"}},
      config);
}

void translate_olmo(const ModelKeys& keys, Json& config) {
  if (keys.count_or_zero(kWindowKey) == 0) return;
  config["model_type"] = "olmo3";
  translate_windows(keys, config, 4);
}

void translate_cohere(const ModelKeys& keys, Json& config) {
  config["layer_norm_eps"] = keys.required_positive("attention.layer_norm_epsilon");
  config["logit_scale"] = keys.positive("logit_scale").value_or(1);
  config["use_qk_norm"] = keys.has_tensor("attn_q_norm.weight");
  if (config["model_type"] == "cohere2") translate_windows(keys, config, 4);
}

// With a multimodal rope, the converter reorders the heads of the dense models.
void translate_dense_glm(const ModelKeys& keys, Json& /*config*/) { keys.require_absent("rope.dimension_sections"); }

void translate_glm4_moe(const ModelKeys& keys, Json& config) {
  translate_routing(keys, config);
  config["use_qk_norm"] = keys.has_tensor("attn_q_norm.weight");
}

// Files that keep kv_b whole give a head's sizes under the plain keys.
void translate_latent(const ModelKeys& keys, Json& config) {
  const auto head_size = [&](const std::string& key) {
    return keys.required_count(keys.count_or_zero(key + "_mla") > 0 ? key + "_mla" : key);
  };
  const int turned = keys.count_or_zero("rope.dimension_count");
  config["qk_rope_head_dim"] = turned;
  config["qk_nope_head_dim"] = head_size("attention.key_length") - turned;
  config["v_head_dim"] = head_size("attention.value_length");
  config["kv_lora_rank"] = keys.required_count("attention.kv_lora_rank");
  config["q_lora_rank"] = keys.count_or_zero("attention.q_lora_rank");
  keys.require_number("attention.temperature_scale", 0);
  translate_routing(keys, config);
  translate_indexer(keys, config);
  // The converter stores a tenth of it, and no mscale, which is the same in the published models.
  if (Json& scaling = config["rope_scaling"]; scaling.contains("mscale_all_dim")) {
    const auto weight = static_cast<float>(10 * scaling["mscale_all_dim"].get<double>());
    scaling["mscale"] = scaling["mscale_all_dim"] = weight;
  }
}

void translate_deepseek2(const ModelKeys& keys, Json& config) {
  translate_latent(keys, config);
  if (keys.has_tensor("exp_probs_b.bias")) return;
  config["model_type"] = "deepseek_v2";
  config["topk_method"] = "group_limited_greedy";
}

void translate_glm_dsa(const ModelKeys& keys, Json& config) {
  translate_latent(keys, config);
  // Only GLM-5.2 has so long a context. Its layers share indexers, and the file must say which.
  if (!keys.has(kIndexersKey) && keys.required_count("context_length") >= 1 << 20) {
    keys.reject(kIndexersKey, "GLM-5.2 needs it; use a file from a newer converter");
  }
}

void translate_kda(const ModelKeys& keys, Json& config) {
  translate_latent(keys, config);
  config["layer_types"] = keys.name_layers(kKvHeadsKey, "full_attention", "linear_attention");
  config["linear_num_heads"] = keys.required_count("attention.head_count");
  keys.copy({{"kda.head_dim", "linear_head_dim"}, {"ssm.conv_kernel", "linear_conv_kernel_dim"}}, config);
}

void translate_kimi_linear(const ModelKeys& keys, Json& config) {
  translate_kda(keys, config);
  config["norm_topk_prob"] = true;
}

void translate_glm5_next(const ModelKeys& keys, Json& config) {
  translate_kda(keys, config);
  translate_hyper_connections(keys, config);
  translate_swiglu_limit(keys, config);
  config["index_kpool_always_select_tail"] = keys.flag("attention.indexer.kpool_select_tail").value_or(true);
  if (const auto bound = keys.number("kda.gate_lower_bound")) config["linear_lower_bound"] = *bound;
}

void translate_deepseek4(const ModelKeys& keys, Json& config) {
  translate_routing(keys, config);
  translate_indexer(keys, config);
  translate_hyper_connections(keys, config);
  translate_swiglu_limit(keys, config);
  config["compress_ratios"] = keys.by_layer("attention.compress_ratios");
  config["num_hash_layers"] = keys.count_or_zero("hash_layer_count");
  keys.copy({{kWindowKey, "sliding_window"},
             {"attention.q_lora_rank", "q_lora_rank"},
             {"attention.output_group_count", "o_groups"},
             {"attention.output_lora_rank", "o_lora_rank"},
             {"attention.compress_rope_freq_base", "compress_rope_theta"}},
            config);
}

void translate_minimax_m3(const ModelKeys& keys, Json& config) {
  translate_routing(keys, config);
  config["dense_intermediate_size"] = keys.required_count("feed_forward_length");
  for (const char* key : {"intermediate_size", "shared_intermediate_size"}) {
    config[key] = keys.required_count("expert_feed_forward_length");
  }
  std::vector<int> sparse(keys.layers(), 1);
  std::fill_n(sparse.begin(), std::min(keys.count_or_zero("leading_dense_block_count"), keys.layers()), 0);
  config["moe_layer_freq"] = sparse;
  config["sparse_attention_freq"] = keys.has(kIndexersKey) ? keys.by_layer(kIndexersKey) : sparse;
  config["index_local_blocks"] = keys.count_or_zero("attention.indexer.local_blocks");
  keys.copy({{"attention.indexer.head_count", "index_n_heads"},
             {"attention.indexer.key_length", "index_head_dim"},
             {"attention.indexer.top_k", "index_topk_blocks"},
             {"attention.indexer.block_size", "index_block_size"}},
            config);
}

void translate_lfm2(const ModelKeys& keys, Json& config) {
  keys.require_number(kWindowKey, 0);
  config["layer_types"] = keys.name_layers(kKvHeadsKey, "full_attention", "conv");
  config["block_auto_adjust_ff_dim"] = false;
  config["conv_bias"] = keys.has_tensor("shortconv.conv.bias");
  keys.copy({{"shortconv.l_cache", "conv_L_cache"}, {"attention.layer_norm_rms_epsilon", "norm_eps"}}, config);
}

void translate_granite(const ModelKeys& keys, Json& config) {
  config["attention_multiplier"] = 1 / std::sqrt(keys.head_size());
  keys.copy({{"attention.scale", "attention_multiplier"},
             {"embedding_scale", "embedding_multiplier"},
             {"residual_scale", "residual_multiplier"},
             {"logit_scale", "logits_scaling"}},
            config);
  if (config["model_type"] == "granite") keys.require_flag("rope.scaling.finetuned", true);
}

// Also Granite's mixtures without Mamba2, whose every layer has KV heads.
void translate_granite_hybrid(const ModelKeys& keys, Json& config) {
  translate_granite(keys, config);
  config["position_embedding_type"] = keys.flag("rope.scaling.finetuned").value_or(true) ? "rope" : "nope";
  config["layer_types"] = keys.name_layers(kKvHeadsKey, "attention", "mamba");
  config["shared_intermediate_size"] = keys.count_or_zero("expert_shared_feed_forward_length");
  if (config["shared_intermediate_size"] == 0 && config["num_experts"] == 0) {
    config["shared_intermediate_size"] = keys.required_count("feed_forward_length");
  }
  config["mamba_n_heads"] = keys.required_count("attention.head_count");
  config["mamba_expand"] = std::max(keys.count_or_zero("ssm.inner_size") / keys.required_count("embedding_length"), 1);
  config["mamba_conv_bias"] = keys.has_tensor("ssm_conv1d.bias");
  config["mamba_proj_bias"] = keys.has_tensor("ssm_in.bias");
  keys.copy({{"ssm.time_step_rank", "mamba_n_heads"},
             {"ssm.group_count", "mamba_n_groups"},
             {"ssm.state_size", "mamba_d_state"},
             {"ssm.conv_kernel", "mamba_d_conv"}},
            config);
}

void translate_nemotron_h(const ModelKeys& keys, Json& config) {
  const std::vector<int> kv_heads = keys.by_layer(kKvHeadsKey);
  const std::vector<int> widths = keys.by_layer("feed_forward_length");
  const char feed_forward = keys.count_or_zero("expert_count") > 0 ? 'E' : '-';
  std::string pattern;
  for (size_t layer = 0; layer < widths.size(); ++layer) {
    pattern += widths[layer] != 0 ? feed_forward : kv_heads[layer] != 0 ? '*' : 'M';
  }
  config["hybrid_override_pattern"] = pattern;
  const int heads = keys.required_count("ssm.time_step_rank");
  config["mamba_num_heads"] = heads;
  config["mamba_head_dim"] = keys.required_count("ssm.inner_size") / heads;
  config["use_conv_bias"] = keys.has_tensor("ssm_conv1d.bias");
  config["use_bias"] = keys.has_tensor("ssm_in.bias");
  keys.copy({{"ssm.group_count", "n_groups"},
             {"ssm.state_size", "ssm_state_size"},
             {"ssm.conv_kernel", "conv_kernel"},
             {"expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"},
             {"moe_latent_size", "moe_latent_size"}},
            config);
  translate_routing(keys, config);
}

// The multimodal Qwens are their text models here, since every section of their rope has the same position for text.
constexpr auto kArchitectures = std::to_array<Architecture>({
    {"llama", "llama", kRopePairs | kExperts, translate_llama},
    {"llama4", "llama4_text", kExperts, translate_llama4},
    {"mistral3", "llama", kRopePairs, translate_mistral3},
    {"smollm3", "smollm3", kRopePairs, translate_rotary_layers},
    {"qwen2", "qwen2"},
    {"qwen2vl", "qwen2"},
    {"qwen2moe", "qwen2_moe", kExperts, translate_qwen_experts},
    {"qwen3", "qwen3"},
    {"qwen3vl", "qwen3"},
    {"qwen3moe", "qwen3_moe", kExperts, translate_qwen_experts},
    {"qwen3vlmoe", "qwen3_moe", kExperts, translate_qwen_experts},
    {"qwen3next", "qwen3_next", kNormsPlusOne | kExperts | kPartialRope, translate_qwen_hybrid},
    {"qwen35", "qwen3_5_text", kNormsPlusOne | kTiledHeads | kPartialRope, translate_qwen_hybrid},
    {"qwen35moe", "qwen3_5_moe_text", kNormsPlusOne | kTiledHeads | kExperts | kPartialRope, translate_qwen_hybrid},
    {"qwen4exp", "qwen4_exp_text", kNormsPlusOne | kTiledHeads | kExperts | kPartialRope, translate_qwen4},
    {"gemma2", "gemma2", kNormsPlusOne, translate_gemma2},
    {"gemma3", "gemma3_text", kNormsPlusOne, translate_gemma3},
    {"gemma4", "gemma4_text", kExperts, translate_gemma4},
    {"gpt-oss", "gpt_oss", kExperts, translate_gpt_oss},
    {"gpt2", "gpt2", 0, translate_gpt2},
    {"phi3", "phi3", kPartialRope, translate_phi3},
    {"olmo2", "olmo2", 0, translate_olmo},
    {"command-r", "cohere", 0, translate_cohere},
    {"cohere2", "cohere2", 0, translate_cohere},
    {"exaone", "llama"},
    {"chatglm", "glm", kPartialRope, translate_dense_glm},
    {"glm4", "glm4", kPartialRope, translate_dense_glm},
    {"glm4moe", "glm4_moe", kExperts | kPartialRope, translate_glm4_moe},
    {"glm-dsa", "glm_moe_dsa", kExperts | kLatent, translate_glm_dsa},
    {"glm5-next", "glm5_next_text", kExperts | kLatent, translate_glm5_next},
    {"deepseek2", "deepseek_v3", kExperts | kLatent, translate_deepseek2},
    {"deepseek32", "deepseek_v32", kExperts | kLatent, translate_latent},
    {"deepseek4", "deepseek_v4", kExperts | kPartialRope, translate_deepseek4},
    {"kimi-linear", "kimi_linear", kExperts | kLatent, translate_kimi_linear},
    {"minimax-m2", "minimax_m2", kExperts | kPartialRope},
    {"minimax-m3", "minimax_m3_vl_text", kNormsPlusOne | kExperts | kPartialRope, translate_minimax_m3},
    {"lfm2", "lfm2", 0, translate_lfm2},
    {"granite", "granite", kRopePairs, translate_granite},
    {"granitemoe", "granitemoehybrid", kRopePairs | kExperts, translate_granite_hybrid},
    {"granitehybrid", "granitemoehybrid", kRopePairs | kExperts, translate_granite_hybrid},
    {"nemotron_h", "nemotron_h", kRopePairs | kPartialRope, translate_nemotron_h},
    {"nemotron_h_moe", "nemotron_h", kRopePairs | kExperts | kPartialRope, translate_nemotron_h},
});

}  // namespace

const Architecture& find_architecture(const File& file) {
  constexpr const char* kKey = "general.architecture";
  const std::string name = file.metadata().text(kKey).value_or("");
  std::string supported;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    supported.append(supported.empty() ? "" : ", ").append(architecture.name);
  }
  file.metadata().reject(kKey,
                         name == "clip" ? "that is a vision tower; name the file of the text model"
                                        : "the supported ones are " + supported,
                         ErrorKind::kUnsupported);
}

}  // namespace estafet::gguf
