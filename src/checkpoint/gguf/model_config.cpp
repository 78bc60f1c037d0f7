#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/gguf/model.h"

namespace estafet::gguf {
namespace {

// From a key of GGUF to that of Hugging Face.
using Renaming = std::pair<const char*, const char*>;

constexpr auto kRequiredCounts = std::to_array<Renaming>({
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"block_count", "num_hidden_layers"},
    {"attention.head_count", "num_attention_heads"},
});

constexpr auto kYarnNumbers = std::to_array<Renaming>({
    {"original_context_length", "original_max_position_embeddings"},
    {"attn_factor", "gguf_attn_factor"},
    {"yarn_attn_factor", "attention_factor"},
    {"yarn_beta_fast", "beta_fast"},
    {"yarn_beta_slow", "beta_slow"},
});

constexpr auto kSamplingNumbers = std::to_array<Renaming>({
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
});

// Converters keep one end token of several, so the others are known by their spelling, as in llama.cpp.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>"});

void refuse_other_layers(const Settings& metadata, const std::string& prefix, int head_size) {
  metadata.require_number(prefix + "expert_count", 0);
  metadata.require_number(prefix + "attention.value_length", head_size);
  metadata.require_number(prefix + "rope.dimension_count", head_size);
  metadata.require_flag(prefix + "attention.causal", true);
}

Json translate_rope_scaling(const Settings& metadata, const std::string& prefix) {
  const std::string scaling = prefix + "rope.scaling.";
  const std::string type = metadata.text(scaling + "type").value_or("linear");
  metadata.require_text(scaling + "type", {"none", "linear", "yarn"});
  metadata.require_number(scaling + "alpha", 0);
  metadata.require_number(scaling + "yarn_log_multiplier", 0);
  const std::string factor_key = metadata.has(scaling + "factor") ? scaling + "factor" : prefix + "rope.scale_linear";
  // 0 stands for no scaling too.
  const double factor = metadata.number(factor_key).value_or(0) == 0 ? 1 : metadata.required_positive(factor_key);
  Json result = {{"rope_type", type}, {"factor", factor}};
  if (type != "yarn") {
    metadata.require_number(scaling + "attn_factor", 1);
    return type == "none" || factor == 1 ? Json() : result;
  }
  metadata.require_number(scaling + "yarn_ext_factor", 1);
  for (const auto& [from, to] : kYarnNumbers) {
    if (const auto value = metadata.positive(scaling + from)) result[to] = *value;
  }
  return result;
}

// Llama 3's scaling is stored as a divisor for each frequency, which is what longrope takes.
Json translate_rope_factors(const File& file, int head_size) {
  const TensorEntry& entry = file.tensors().at(kRopeFactorsTensor);
  const int64_t pairs = head_size / 2;
  if (file.type_of(kRopeFactorsTensor).dtype != DType::kFloat32 || entry.shape != std::vector{pairs}) {
    fail(ErrorKind::kInvalid, "{}: tensor {} must be {} numbers in F32", file.name(), kRopeFactorsTensor, pairs);
  }
  std::vector<float> factors(pairs);
  file.data().read(entry.offset, pairs * static_cast<int64_t>(sizeof(float)), factors.data());
  return {{"rope_type", "longrope"}, {"short_factor", factors}, {"long_factor", factors}, {"attention_factor", 1}};
}

Json find_end_tokens(const Settings& metadata) {
  Json tokens = Json::array();
  for (const std::string_view role : {"eos", "eot", "eom"}) {
    // Some files write 2^32 - 1 for none.
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
    if (metadata.number(key).value_or(UINT32_MAX) != UINT32_MAX) tokens.push_back(*metadata.integer(key));
  }
  const Json* spellings = metadata.find("tokenizer.ggml.tokens");
  if (spellings == nullptr || !spellings->is_array()) return tokens;
  for (size_t id = 0; id < spellings->size(); ++id) {
    const auto* spelling = (*spellings)[id].get_ptr<const std::string*>();
    if (spelling != nullptr && std::ranges::count(kEndSpellings, *spelling) > 0) tokens.push_back(id);
  }
  return tokens;
}

int64_t find_vocabulary_size(const File& file) {
  const auto embedding = file.tensors().find("token_embd.weight");
  if (embedding == file.tensors().end()) fail(ErrorKind::kInvalid, "{} has no tensor token_embd.weight", file.name());
  return embedding->second.shape.front();
}

}  // namespace

std::string read_architecture(const File& file) {
  std::string name = file.metadata().text("general.architecture").value_or("");
  if (name == "llama" || name == "qwen2" || name == "qwen3") return name;
  file.metadata().reject("general.architecture", "the supported ones are llama, qwen2 and qwen3",
                         ErrorKind::kUnsupported);
}

int read_head_size(const File& file) {
  constexpr int kLimit = 1 << 16;
  const Settings& metadata = file.metadata();
  const std::string prefix = read_architecture(file) + ".";
  if (const std::string key = prefix + "attention.key_length"; metadata.has(key)) {
    return metadata.required_count(key, kLimit);
  }
  const int hidden = metadata.required_count(prefix + "embedding_length", kLimit);
  return hidden / metadata.required_count(prefix + "attention.head_count", hidden);
}

Json translate_config(const File& file) {
  const Settings& metadata = file.metadata();
  const std::string architecture = read_architecture(file);
  const std::string prefix = architecture + ".";
  const int head_size = read_head_size(file);
  refuse_other_layers(metadata, prefix, head_size);
  for (const auto& [tensor, entry] : file.tensors()) file.type_of(tensor);

  Json config = {{"model_type", architecture},
                 {"vocab_size", find_vocabulary_size(file)},
                 {"head_dim", head_size},
                 {"rms_norm_eps", metadata.required_positive(prefix + "attention.layer_norm_rms_epsilon")},
                 {"tie_word_embeddings", !file.tensors().contains("output.weight")},
                 {"attention_bias", file.tensors().contains("blk.0.attn_q.bias")},
                 {"mlp_bias", file.tensors().contains("blk.0.ffn_up.bias")},
                 {"eos_token_id", find_end_tokens(metadata)},
                 {"rope_scaling", translate_rope_scaling(metadata, prefix)}};
  for (const auto& [from, to] : kRequiredCounts) config[to] = metadata.required_count(prefix + from);
  const int heads = config["num_attention_heads"];
  config["num_key_value_heads"] = metadata.count(prefix + "attention.head_count_kv").value_or(heads);
  if (const auto theta = metadata.positive(prefix + "rope.freq_base")) config["rope_theta"] = *theta;
  if (const auto window = metadata.integer("llama.attention.sliding_window"); architecture == "llama" && window > 0) {
    config["model_type"] = "mistral";
    config["sliding_window"] = *window;
  }
  if (file.tensors().contains(kRopeFactorsTensor)) {
    if (!config["rope_scaling"].is_null()) {
      fail(ErrorKind::kUnsupported, "{}: {} together with {}rope.scaling is not supported", file.name(),
           kRopeFactorsTensor, prefix);
    }
    config["rope_scaling"] = translate_rope_factors(file, head_size);
  }
  return config;
}

// Mixtures such as Q4_K_M give more bits to some kinds of matrix, and not to this one.
int typical_code_bits(const File& file) {
  const std::string typical = "blk.0.ffn_up.weight";
  return file.tensors().contains(typical) ? file.type_of(typical).bits : 0;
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
