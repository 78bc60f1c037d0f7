#include "model/family_settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/rope_settings.h"

namespace estafet {
namespace {

constexpr int kMaxLayers = 1024;
constexpr int kMaxHiddenSize = 1 << 16;
constexpr int kMaxVocabularySize = 1 << 21;

void refuse_other_variants(const Settings& settings) {
  require_flag(settings, "is_causal", true);
  require_flag(settings, "rope_interleaved", false);
  for (const std::string_view key : {"dual_chunk_attention_config", "attention_chunk_size", "llama_4_scaling",
                                     "attn_logit_softcapping", "final_logit_softcapping", "per_layer_config"}) {
    if (settings.has(key)) settings.reject(key, "that setting is not supported", ErrorKind::kUnsupported);
  }
}

}  // namespace

ModelConfig with_defaults(ModelConfig config, std::string_view defaults) {
  config.settings = config.settings.with_defaults(defaults);
  return config;
}

DecoderSpec read_decoder_spec(const Settings& settings, std::string_view epsilon_key) {
  refuse_other_variants(settings);
  DecoderSpec spec{.vocabulary_size = settings.required_count("vocab_size", kMaxVocabularySize),
                   .hidden_size = settings.required_count("hidden_size", kMaxHiddenSize),
                   .layers = settings.required_count("num_hidden_layers", kMaxLayers),
                   .norm = {.epsilon = static_cast<float>(settings.positive(epsilon_key).value_or(1e-6))},
                   .tied_embeddings = settings.flag("tie_word_embeddings").value_or(false)};
  if (!std::isnormal(spec.norm.epsilon)) settings.reject(epsilon_key, "it must be within the range of float32");
  return spec;
}

AttentionSpec read_attention_heads(const Settings& settings, const DecoderSpec& spec,
                                   std::optional<int> default_head_size) {
  const int heads = settings.required_count("num_attention_heads", kMaxHeads);
  const int kv_heads = settings.count("num_key_value_heads").value_or(heads);
  if (heads % kv_heads != 0) {
    settings.reject("num_key_value_heads", fmt::format("it must divide num_attention_heads ({})", heads));
  }
  const std::optional<int> given = settings.has("head_dim") ? settings.count("head_dim") : default_head_size;
  if (!given && spec.hidden_size % heads != 0) {
    settings.reject("num_attention_heads", fmt::format("it must divide hidden_size ({})", spec.hidden_size));
  }
  const int head_size = given.value_or(spec.hidden_size / heads);
  if (head_size % 2 != 0 || head_size > kMaxHeadSize) {
    settings.reject(given ? "head_dim" : "num_attention_heads",
                    fmt::format("a head's size ({}) must be even and at most {}", head_size, kMaxHeadSize));
  }
  return {.hidden_size = spec.hidden_size,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .scale = static_cast<float>(1 / std::sqrt(head_size))};
}

RopeTable read_whole_rope(const ModelConfig& config, int head_size) {
  const RopeSettings rope = read_rope_settings(config.settings);
  require_number(config.settings, "partial_rotary_factor", 1);
  require_number(rope.parameters, "partial_rotary_factor", 1);
  return make_rope_table(config, rope, head_size);
}

std::vector<std::string> read_layer_types(const Settings& settings, int layers,
                                          std::initializer_list<std::string_view> known, std::string_view key) {
  if (!settings.has(key)) return {};
  std::vector<std::string> types = settings.texts(key);
  if (count_of(types) < layers) settings.reject(key, fmt::format("num_hidden_layers is {}", layers));
  types.resize(layers);
  for (const std::string& type : types) {
    if (std::ranges::count(known, type) > 0) continue;
    settings.reject(key, fmt::format("{} is not supported", type), ErrorKind::kUnsupported);
  }
  return types;
}

void read_index_groups(const Settings& settings, std::string_view budget_key, std::string_view group_key,
                       IndexerSpec& indexer) {
  const int budget = settings.required_count(budget_key, kMaxKeptTokens);
  indexer.group_size = settings.required_count(group_key, kMaxGroupSize);
  if (budget % indexer.group_size != 0)
    settings.reject(group_key, fmt::format("it must divide {} ({})", budget_key, budget));
  indexer.kept = budget / indexer.group_size;
}

int read_sliding_window(const Settings& settings) {
  return settings.is_null("sliding_window") ? 0 : settings.count("sliding_window").value_or(4096);
}

std::vector<int> assign_windows(const Settings& settings, int layers, int window, int first_layer) {
  const std::vector<std::string> types = read_layer_types(settings, layers, {"full_attention", "sliding_attention"});
  std::vector<int> windows(layers);
  for (int layer = 0; layer < layers; ++layer) {
    if (types.empty() ? layer < first_layer : types[layer] == "full_attention") continue;
    if (!types.empty() && window == 0) settings.reject("layer_types", "the configuration turns on no sliding_window");
    windows[layer] = window;
  }
  return windows;
}

void require_flag(const Settings& settings, std::string_view key, bool supported) {
  if (settings.flag(key).value_or(supported) == supported) return;
  settings.reject(key, fmt::format("only {} is supported", supported), ErrorKind::kUnsupported);
}

void require_number(const Settings& settings, std::string_view key, double supported) {
  if (settings.number(key).value_or(supported) == supported) return;
  settings.reject(key, fmt::format("only {} is supported", supported), ErrorKind::kUnsupported);
}

void require_text(const Settings& settings, std::string_view key, std::initializer_list<std::string_view> supported) {
  const std::optional<std::string> value = settings.text(key);
  if (!value || std::ranges::count(supported, *value) > 0) return;
  settings.reject(key, fmt::format("only {} is supported", fmt::join(supported, " or ")), ErrorKind::kUnsupported);
}

void require_silu(const Settings& settings) { require_text(settings, "hidden_act", {"silu", "swish"}); }

}  // namespace estafet
