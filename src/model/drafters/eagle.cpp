#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "model/drafters/chained_head.h"
#include "model/drafters/head_settings.h"
#include "model/layers/residual/residual_layer.h"

namespace estafet {
namespace {

// The first layer's input comes normed, or in the first EAGLE not at all. `loader` is at the layer.
std::unique_ptr<Layer> load_eagle_layer(const Loader& loader, const HeadLayers& layers, int index, int first_layer,
                                        int input_size = 0) {
  const DecoderSpec& spec = layers.spec;
  AttentionSpec attention = layers.attention;
  attention.window = layers.windows[index];
  attention.input_size = input_size;
  const BlockPlans plans{plan_self_attention(attention), plan_mlp(layers.mlp)};
  Blocks blocks = plans.load(loader, first_layer + index);
  ResidualBranch mixer_branch{index > 0 ? loader.norm("input_layernorm", spec.hidden_size, spec.norm) : nullptr};
  return make_residual_layer(std::move(mixer_branch),
                             {loader.norm("post_attention_layernorm", spec.hidden_size, spec.norm)}, std::move(blocks));
}

void load_later_eagle_layers(const Loader& loader, const HeadLayers& layers, ChainedWeights& weights) {
  for (int index = 1; index < layers.spec.layers; ++index) {
    weights.layers.push_back(
        load_eagle_layer(loader.under(fmt::format("layers.{}", index)), layers, index, weights.first_layer));
  }
}

ChainedWeights start_eagle_weights(const Loader& loader, const HeadLayers& layers, const HeadTarget& target) {
  return {.vocabulary = HeadVocabulary(loader, target, layers.spec.hidden_size, layers.guessable_tokens),
          .hidden_size = layers.spec.hidden_size,
          .first_layer = target.spec.layers};
}

std::vector<int> read_eagle3_layers(const Settings& settings, const HeadTarget& target) {
  for (const Settings& place : {settings, settings.object_or_empty("eagle_config")}) {
    for (const char* key : {"eagle_aux_hidden_state_layer_ids", "layer_ids"}) {
      if (std::vector<int> layers = read_tapped_layers(place, key, target); !layers.empty()) return layers;
    }
  }
  const int count = target.spec.layers;
  std::vector<int> layers{2, count / 2, count - 3};
  if (!std::ranges::is_sorted(layers)) {
    fail(ErrorKind::kInvalid, "{} needs eagle_aux_hidden_state_layer_ids, since the served model has only {} layers",
         settings.origin(), count);
  }
  return layers;
}

// EAGLE-3's states are a projection of several layers' inputs.
struct TapProjection {
  void operator()(Pass& pass, Tensor tapped, Tensor states) const {
    Backend& backend = pass.backend();
    if (norm_of_all) backend.normalize(*norm_of_all, tapped, tapped, /*accumulate=*/false);
    for (int index = 0; index < count_of(norms); ++index) {
      const int size = tapped.columns / count_of(norms);
      const Tensor one = tapped.slice_columns(index * size, size);
      backend.normalize(*norms[index], one, one, /*accumulate=*/false);
    }
    projection->run(pass, {tapped}, {states});
  }

  std::shared_ptr<const Projection> projection;
  std::shared_ptr<const Norm> norm_of_all;         // may be null
  std::vector<std::shared_ptr<const Norm>> norms;  // none, or one for each tapped layer
};

void load_tap_projection(const Loader& loader, const Settings& settings, const DecoderSpec& spec,
                         const HeadTarget& target, ChainedWeights& weights) {
  weights.tapped_layers = read_eagle3_layers(settings, target);
  const int count = count_of(weights.tapped_layers);
  const int size = target.spec.hidden_size;
  TapProjection taps{std::make_shared<Projection>(loader, "fc", spec.hidden_size, count * size)};
  const std::optional<bool> inner = settings.object_or_empty("eagle_config").flag("norm_before_fc");
  if (inner.value_or(settings.flag("norm_before_fc").value_or(false))) {
    taps.norm_of_all = loader.norm("input_norm", count * size, spec.norm);
  }
  for (int index = 0; index < count && settings.flag("fc_norm").value_or(false); ++index) {
    taps.norms.push_back(loader.norm(fmt::format("fc_norm.{}", index), size, spec.norm));
  }
  weights.read_states = std::move(taps);
}

void require_same_hidden_size(const HeadLayers& layers, const HeadTarget& target) {
  if (layers.spec.hidden_size == target.spec.hidden_size) return;
  layers.settings.reject("hidden_size", fmt::format("the served model's is {}", target.spec.hidden_size));
}

}  // namespace

std::unique_ptr<HeadNetwork> load_eagle_head(const Loader& root, const ModelConfig& config, const HeadTarget& target) {
  const HeadLayers layers = read_head_layers(config, target);
  require_same_hidden_size(layers, target);
  const int size = layers.spec.hidden_size;
  const Loader loader = root.under(root.has("fc.weight") ? "" : "model");
  ChainedWeights weights = start_eagle_weights(loader, layers, target);
  read_final_states(target, weights);
  weights.join.emplace(loader, "fc", size, 2 * size, /*bias=*/loader.has("fc.bias"));
  weights.layers.push_back(load_eagle_layer(loader.under("layers.0"), layers, 0, weights.first_layer));
  load_later_eagle_layers(loader, layers, weights);
  return make_chained_head(std::move(weights));
}

std::unique_ptr<HeadNetwork> load_eagle3_head(const Loader& loader, const ModelConfig& config,
                                              const HeadTarget& target) {
  const Settings& settings = config.settings;
  const HeadLayers layers = read_head_layers(config, target);
  const DecoderSpec& spec = layers.spec;
  ChainedWeights weights = start_eagle_weights(loader, layers, target);
  if (settings.object_or_empty("eagle_config").flag("use_aux_hidden_state").value_or(true)) {
    load_tap_projection(loader, settings, spec, target, weights);
  } else {
    require_same_hidden_size(layers, target);
    read_final_states(target, weights);
  }
  const Loader first = loader.under(loader.spelling({"layers.0", "midlayer"}, ".hidden_norm.weight"));
  weights.embedding_norm = first.norm("input_layernorm", spec.hidden_size, spec.norm);
  weights.state_norm = first.norm("hidden_norm", spec.hidden_size, spec.norm);
  weights.starts_normed = settings.flag("norm_before_residual").value_or(settings.has("speculators_model_type"));
  weights.layers.push_back(load_eagle_layer(first, layers, 0, weights.first_layer, 2 * spec.hidden_size));
  load_later_eagle_layers(loader, layers, weights);
  weights.final_norm = loader.norm("norm", spec.hidden_size, spec.norm);
  weights.feeds_back_normed = settings.flag("norm_output").value_or(false);
  loader.record(weights.starts_normed);
  return make_chained_head(std::move(weights));
}

}  // namespace estafet
