#include "model/settings/common.h"

#include <algorithm>

namespace estafet {
namespace {

// Entries past the last layer are an MTP head's.
template <typename Entry>
std::vector<Entry> cut_to_layers(const Settings& settings, int layers, std::string_view key, std::vector<Entry> list) {
  if (!settings.has(key)) return {};
  if (count_of(list) < layers) settings.reject(key, fmt::format("num_hidden_layers is {}", layers));
  list.resize(layers);
  return list;
}

}  // namespace

ModelConfig with_defaults(ModelConfig config, std::string_view defaults) {
  const Settings completed = config.settings.with_defaults(defaults);
  if (completed.count("num_attention_heads").value_or(0) % completed.count("num_key_value_heads").value_or(1) != 0) {
    // A default that does not fit the heads leaves each of them its own keys and values.
    config.settings = config.settings.with_defaults(R"({"num_key_value_heads": null})");
  }
  config.settings = config.settings.with_defaults(defaults);
  return config;
}

DecoderSpec read_decoder_spec(const Settings& settings, std::string_view epsilon_key,
                              std::initializer_list<std::string_view> implemented) {
  settings.require_flag("is_causal", true);
  settings.require_flag("rope_interleaved", false);
  for (const std::string_view key : {"dual_chunk_attention_config", "attention_chunk_size", "llama_4_scaling",
                                     "attn_logit_softcapping", "final_logit_softcapping", "per_layer_config"}) {
    if (std::ranges::count(implemented, key) == 0) settings.require_absent(key);
  }
  return {.vocabulary_size = settings.required_count("vocab_size", kMaxVocabularySize),
          .hidden_size = settings.required_count("hidden_size", kMaxHiddenSize),
          .layers = settings.required_count("num_hidden_layers", kMaxLayers),
          .norm = {.epsilon = settings.positive_float(epsilon_key, 1e-6)},
          .tied_embeddings = settings.flag("tie_word_embeddings").value_or(false)};
}

float read_softcap(const Settings& settings, std::string_view key) {
  if (!settings.has(key)) return 0;
  // Far from where a cap or its inverse would leave float32.
  const float cap = settings.positive_float(key);
  if (cap < 1e-3F || cap > 1e9F) settings.reject(key, "it must be from 0.001 to 1e9");
  return cap;
}

Gating read_gelu_or_silu(const Settings& settings, std::string_view key) {
  settings.require_text(key, {"gelu_pytorch_tanh", "gelu_new", "silu", "swish"});
  return settings.text(key).value_or("gelu").starts_with("gelu") ? kGeluGating : Gating{};
}

void require_silu(const Settings& settings) { settings.require_text("hidden_act", {"silu", "swish"}); }

MlpSpec read_mlp(const Settings& settings, const DecoderSpec& spec, std::string_view size_key) {
  return {spec.hidden_size, settings.required_count(size_key, kMaxMlpSize)};
}

std::vector<int> read_layer_numbers(const Settings& settings, int layers, std::string_view key) {
  return cut_to_layers(settings, layers, key, settings.integers(key));
}

std::vector<std::string> read_layer_types(const Settings& settings, int layers,
                                          const std::vector<std::string_view>& known, std::string_view key) {
  std::vector<std::string> types = cut_to_layers(settings, layers, key, settings.texts(key));
  for (const std::string& type : types) {
    if (std::ranges::count(known, type) > 0) continue;
    settings.reject(key, fmt::format("{} is not supported", type), ErrorKind::kUnsupported);
  }
  return types;
}

LayerSet choose_layers(const Settings& settings, int layers, const LayerNames& names,
                       const std::function<bool(int layer)>& usually) {
  std::vector<std::string_view> known = names.chosen;
  known.insert(known.end(), names.others.begin(), names.others.end());
  const std::vector<std::string> types = read_layer_types(settings, layers, known, names.key);
  LayerSet chosen(layers);
  for (int layer = 0; layer < layers; ++layer) {
    chosen[layer] = types.empty() ? usually(layer) : std::ranges::count(names.chosen, types[layer]) > 0;
  }
  return chosen;
}

bool any_layer(const LayerSet& layers) { return std::ranges::count(layers, true) > 0; }

}  // namespace estafet
