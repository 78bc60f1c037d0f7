#include "model/decoder_weights.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/log.h"

namespace estafet {
namespace {

// A multimodal checkpoint keeps its text model under another name than "model", and DeepSeek-V4 under none.
std::string find_text_model(const Loader& loader) {
  if (!loader.made_up() && loader.has("embed.weight") && loader.has("norm.weight")) return "";
  return loader.spelling({"model", "model.language_model", "language_model.model", "language_model"},
                         ".embed_tokens.weight");
}

// Copies of tied weights, tables that are computed, and heads that draft further tokens.
bool is_spare_tensor(const std::string& name, const Settings& settings, int layers) {
  constexpr auto kMarks = std::to_array<std::string_view>({".rotary_emb.", ".mtp."});
  const auto has = [dotted = "." + name](std::string_view mark) { return dotted.find(mark) != std::string::npos; };
  const int drafting_layers = std::min(settings.integer("num_nextn_predict_layers").value_or(0), layers);
  for (int layer = layers; layer < layers + drafting_layers; ++layer) {
    if (has(fmt::format(".layers.{}.", layer))) return true;
  }
  return name.ends_with("lm_head.weight") || name == "head.weight" || std::ranges::any_of(kMarks, has);
}

}  // namespace

DecoderWeights load_decoder_weights(const Blueprint& blueprint, const Loader& loader) {
  const DecoderSpec& spec = blueprint.spec;
  if (spec.strands) loader.require(&Capabilities::hyper_connections, "hyper-connections");
  const auto [stage, stages] = loader.sharding().stage;
  if (stages > spec.layers) fail(ErrorKind::kInvalid, "{} stages are more than the {} layers", stages, spec.layers);
  const auto held_if = [](bool held, const Loader& at) { return held ? at : at.surveying(); };
  const bool first = stage == 0;
  const bool last = stage + 1 == stages;

  const std::string body = find_text_model(loader);
  const std::string head = loader.spelling({"lm_head", "language_model.lm_head", "head"});
  const std::string embedding = body.empty() ? "embed" : body + ".embed_tokens";
  const auto table = [&](const std::string& name, bool held) {
    const Loader at = held_if(held, loader.used_by(0));
    return at.linear(at.sources({at.own_rows(name, spec.vocabulary_size, /*sensitive=*/true)}, spec.hidden_size));
  };

  DecoderWeights weights;
  if (spec.tied_embeddings) {
    // Of two tied tensors, a checkpoint may have kept either.
    weights.head = weights.embedding = table(loader.spelling({embedding, head}), first || last);
  } else {
    weights.embedding = table(embedding, first);
    weights.head = table(head, last);
  }
  loader.cost().head_weights = static_cast<double>(spec.vocabulary_size) * spec.hidden_size;
  loader.record(spec.embedding_scale);

  const Loader at_body = loader.under(body);
  NormForm final_form = spec.norm;
  final_form.scale *= spec.logit_scale;
  const Loader at_end = held_if(last, at_body);
  if (spec.strands) weights.exit = blueprint.load_exit(at_end);
  if (!spec.final_norm.empty()) weights.final_norm = at_end.norm(spec.final_norm, spec.hidden_size, final_form);
  const Range own = loader.sharding().stage.share_of(spec.layers);
  for (int layer = 0; layer < spec.layers; ++layer) {
    const Loader at_layer = at_body.under("layers." + std::to_string(layer));
    weights.layers.push_back(blueprint.load_layer(held_if(layer >= own.begin && layer < own.end, at_layer), layer));
  }
  return weights;
}

// Of a multimodal checkpoint, only the text model counts.
void check_all_tensors_used(const ModelConfig& config, int layers, const Weights& weights, const Loader& loader) {
  const std::string body = find_text_model(loader);
  const bool multimodal = (!body.empty() && body != "model") || config.settings.has("vision_config");
  const std::string text_prefix = body.empty() ? "layers." : body + (body == "model" ? ".layers." : ".");
  std::vector<std::string> unused = weights.unused();
  std::erase_if(unused, [&](const std::string& name) {
    return (multimodal && !name.starts_with(text_prefix)) || is_spare_tensor(name, config.settings, layers);
  });
  if (unused.empty()) return;
  const std::string finding = fmt::format("{} has no place for {} of the checkpoint's tensors, such as {}",
                                          config.settings.origin(), unused.size(), unused[0]);
  if (!config.overridden) fail(ErrorKind::kInvalid, "{}; check that it belongs to these weights", finding);
  log_warning("{}", finding);
}

}  // namespace estafet
