#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/gguf/architectures.h"
#include "checkpoint/gguf/model.h"

namespace estafet::gguf {
namespace {

void refuse_other_layers(const Architecture& architecture, const ModelKeys& keys) {
  keys.require_flag("attention.causal", true);
  if (!architecture.has(kExperts)) keys.require_number("expert_count", 0);
  if (architecture.has(kLatent)) return;
  keys.require_number("attention.value_length", keys.head_size());
  if (!architecture.has(kPartialRope)) keys.require_number("rope.dimension_count", keys.head_size());
}

Json translate_scaling_keys(const ModelKeys& keys) {
  const std::string type = keys.text("rope.scaling.type").value_or("linear");
  keys.require_text("rope.scaling.type", {"none", "linear", "yarn"});
  keys.require_number("rope.scaling.alpha", 0);
  Json scaling = {{"rope_type", type}, {"factor", 1}};
  keys.copy({{"rope.scale_linear", "factor"}, {"rope.scaling.factor", "factor"}}, scaling);
  if (type != "yarn") {
    keys.require_number("rope.scaling.attn_factor", 1);
    return type == "none" || scaling["factor"] == 1 ? Json{{"rope_type", "default"}} : scaling;
  }
  keys.require_number("rope.scaling.yarn_ext_factor", 1);
  keys.copy({{"rope.scaling.original_context_length", "original_max_position_embeddings"},
             {"rope.scaling.attn_factor", "gguf_attn_factor"},
             {"rope.scaling.yarn_attn_factor", "attention_factor"},
             {"rope.scaling.yarn_beta_fast", "beta_fast"},
             {"rope.scaling.yarn_beta_slow", "beta_slow"},
             {"rope.scaling.yarn_log_multiplier", "mscale_all_dim"}},
            scaling);
  if (scaling.contains("mscale_all_dim")) scaling["mscale"] = 1;
  if (const auto truncate = keys.flag("rope.scaling.yarn_truncate")) scaling["truncate"] = *truncate;
  return scaling;
}

// Tensors may give a divisor for each frequency, which is what longrope takes. Llama 3's scaling is stored so too.
Json translate_rope_scaling(const ModelKeys& keys, int turned) {
  const std::vector<float> long_factors = keys.rope_factors("rope_factors_long.weight", turned / 2);
  Json scaling = {{"rope_type", "longrope"}, {"attention_factor", 1}};
  if (!long_factors.empty()) {
    scaling["long_factor"] = long_factors;
    scaling["short_factor"] = keys.rope_factors("rope_factors_short.weight", turned / 2);
    scaling["original_max_position_embeddings"] = keys.required_count("rope.scaling.original_context_length");
    keys.copy({{"rope.scaling.attn_factor", "attention_factor"}}, scaling);
    return scaling;
  }
  const std::vector<float> factors = keys.rope_factors("rope_freqs.weight", turned / 2);
  Json declared = translate_scaling_keys(keys);
  if (factors.empty()) return declared;
  if (declared["rope_type"] != "default") {
    keys.reject("rope.scaling.type", "a scaling beside rope_freqs.weight is not supported", ErrorKind::kUnsupported);
  }
  scaling["long_factor"] = factors;
  scaling["short_factor"] = factors;
  return scaling;
}

void translate_attention(const Architecture& architecture, const ModelKeys& keys, Json& config) {
  for (const char* key : {"num_attention_heads", "num_key_value_heads"}) {
    config[key] = keys.required_count("attention.head_count");
  }
  keys.copy({{"attention.head_count_kv", "num_key_value_heads"}, {"rope.freq_base", "rope_theta"}}, config);
  config["attention_bias"] =
      keys.has_tensor("attn_q.bias") || keys.has_tensor("attn_qkv.bias") || keys.has_tensor("attn_output.bias");
  const int turned = keys.has("rope.dimension_count") ? keys.count_or_zero("rope.dimension_count") : keys.head_size();
  config["rope_scaling"] = translate_rope_scaling(keys, turned);
  if (architecture.has(kLatent)) return;
  config["head_dim"] = keys.head_size();
  // The reader multiplies the share by the head's size and rounds down, so a quarter more keeps it from falling short.
  config["partial_rotary_factor"] = turned == keys.head_size() ? 1 : (turned + 0.25) / keys.head_size();
}

void translate_experts(const ModelKeys& keys, Json& config) {
  config["num_experts"] = keys.count_or_zero("expert_count");
  if (config["num_experts"] == 0) return;
  keys.copy({{"expert_used_count", "num_experts_per_tok"}, {"expert_feed_forward_length", "moe_intermediate_size"}},
            config);
}

int64_t find_vocabulary_size(const File& file) {
  const auto embedding = file.tensors().find("token_embd.weight");
  if (embedding == file.tensors().end()) fail(ErrorKind::kInvalid, "{} has no tensor token_embd.weight", file.name());
  return embedding->second.shape.front();
}

constexpr auto kSamplingNumbers = std::to_array<std::pair<const char*, const char*>>({
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
});

// Converters keep one end token of several, so the others are known by their spelling, as in llama.cpp.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>", "<|eot|>", "<|eom|>",
     "<|return|>", "<|call|>", "<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "[EOS]", "[EOT]", "[e~[",
     "<｜end▁of▁sentence｜>"});

}  // namespace

Json translate_config(const File& file) {
  const Architecture& architecture = find_architecture(file);
  const ModelKeys keys(file);
  // A file with this key has rotated weights, which are right only if the activations are rotated too.
  file.metadata().require_absent("prism.hadamard.version");
  refuse_other_layers(architecture, keys);
  for (const auto& [tensor, entry] : file.tensors()) file.type_of(tensor);

  const char* epsilon = "attention.layer_norm_epsilon";
  if (!keys.has(epsilon) || keys.has("attention.layer_norm_rms_epsilon")) epsilon = "attention.layer_norm_rms_epsilon";
  Json config = {{"model_type", architecture.model_type},
                 {"vocab_size", find_vocabulary_size(file)},
                 {"hidden_size", keys.required_count("embedding_length")},
                 {"num_hidden_layers", keys.layers()},
                 {"max_position_embeddings", keys.required_count("context_length")},
                 {"rms_norm_eps", keys.required_positive(epsilon)},
                 {"layer_norm_epsilon", keys.required_positive(epsilon)},
                 {"tie_word_embeddings", !file.tensors().contains("output.weight")},
                 {"mlp_bias", keys.has_tensor("ffn_up.bias")},
                 {"eos_token_id", find_end_tokens(file)}};
  keys.copy({{"feed_forward_length", "intermediate_size"}}, config);
  translate_attention(architecture, keys, config);
  if (architecture.has(kExperts)) translate_experts(keys, config);
  if (architecture.translate != nullptr) architecture.translate(keys, config);
  return config;
}

int typical_code_bits(const File& file) {
  std::map<int, double> weights_by_bits;
  for (const auto& [tensor, entry] : file.tensors()) {
    const TensorType& type = file.type_of(tensor);
    // In a small model the embeddings, which have more bits, could outweigh the layers.
    if (!tensor.starts_with("blk.")) continue;
    weights_by_bits[type.dtype ? 0 : type.form.bits] +=
        std::accumulate(entry.shape.begin(), entry.shape.end(), 1.0, std::multiplies<double>());
  }
  const auto most = std::ranges::max_element(weights_by_bits, {}, [](const auto& share) { return share.second; });
  return most == weights_by_bits.end() ? 0 : most->first;
}

Json find_end_tokens(const File& file) {
  const Settings& metadata = file.metadata();
  Json tokens = Json::array();
  for (const std::string_view role : {"eos", "eot", "eom"}) {
    // Some files write 2^32 - 1 for none.
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
    if (metadata.number(key).value_or(UINT32_MAX) != UINT32_MAX) tokens.push_back(*metadata.integer(key));
  }
  const Json* spellings = metadata.find("tokenizer.ggml.tokens");
  if (spellings == nullptr || !spellings->is_array()) return tokens;
  std::map<std::string_view, size_t> found;
  for (size_t id = 0; id < spellings->size(); ++id) {
    const auto* spelling = (*spellings)[id].get_ptr<const std::string*>();
    if (spelling != nullptr && std::ranges::count(kEndSpellings, *spelling) > 0) found[*spelling] = id;
  }
  // In gpt-oss it ends one message, such as the reasoning, and the turn goes on.
  if (found.contains("<|return|>")) found.erase("<|end|>");
  for (const auto& [spelling, id] : found) tokens.push_back(id);
  return tokens;
}

Json translate_sampling_defaults(const File& file) {
  Json defaults = Json::object();
  for (const auto& [from, to] : kSamplingNumbers) {
    const std::optional<double> value = file.metadata().number(from);
    if (value && !std::isfinite(*value)) file.metadata().reject(from, "it must be finite");
    if (value) defaults[to] = *value;
  }
  return defaults;
}

}  // namespace estafet::gguf
