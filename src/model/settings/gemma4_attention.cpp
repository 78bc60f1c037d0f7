#include "model/settings/gemma4_attention.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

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

}  // namespace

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

}  // namespace estafet
