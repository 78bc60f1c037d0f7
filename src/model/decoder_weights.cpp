#include "model/decoder_weights.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/log.h"

namespace estafet {
namespace {

struct TextModel {
  std::string prefix;  // empty, or with its dot
  std::string embedding;
};

// A multimodal checkpoint keeps its text model under another name than "model", and DeepSeek-V4 and GPT-2 under none.
TextModel find_text_model(const Loader& loader, const TensorNames& names) {
  if (!loader.made_up() && loader.has("embed.weight") && loader.has("norm.weight")) return {"", "embed"};
  const std::string prefix = loader.spelling(
      {names.body + ".", "model.", "model.language_model.", "language_model.model.", "language_model.", ""},
      names.embedding + ".weight");
  return {prefix, prefix + names.embedding};
}

void check_stages(const DecoderSpec& spec, int stages) {
  if (stages > spec.layers) fail(ErrorKind::kInvalid, "{} stages are more than the {} layers", stages, spec.layers);
  const int last_cut = Place{stages - 1, stages}.share_of(spec.layers).begin;
  if (!spec.shared_kv || last_cut <= spec.shared_kv->first_lender) return;
  fail(ErrorKind::kUnsupported,
       "{} pipeline stages would part layers {} to {}, which share KV; lower --pipeline-parallel-size", stages,
       spec.shared_kv->first_lender, spec.layers - 1);
}

// Copies of tied weights, tables that are computed, and heads that draft further tokens.
bool is_spare_tensor(const std::string& name, const Settings& settings, const DecoderSpec& spec) {
  const int layers = spec.layers;
  constexpr auto kMarks = std::to_array<std::string_view>({".rotary_emb.", ".mtp."});
  const auto has = [dotted = "." + name](std::string_view mark) { return dotted.find(mark) != std::string::npos; };
  const int drafting_layers = std::min(settings.integer("num_nextn_predict_layers").value_or(0), layers);
  for (int layer = layers; layer < layers + drafting_layers; ++layer) {
    if (has(fmt::format(".layers.{}.", layer))) return true;
  }
  // A tied head may be stored as well, and then in any format.
  return (has(".lm_head.") && !name.ends_with(".bias")) || name == "head.weight" || std::ranges::any_of(kMarks, has) ||
         std::ranges::any_of(spec.spare_tensors, has);
}

}  // namespace

DecoderWeights load_decoder_weights(const Blueprint& blueprint, const Loader& loader) {
  const DecoderSpec& spec = blueprint.spec;
  const auto [stage, stages] = loader.sharding().stage;
  check_stages(spec, stages);
  const auto held_if = [](bool held, const Loader& at) { return held ? at : at.surveying(); };
  const bool first = stage == 0;
  const bool last = stage + 1 == stages;

  const auto [prefix, embedding] = find_text_model(loader, spec.names);
  const std::string head = loader.spelling({"lm_head", "language_model.lm_head", "head"});
  const auto table = [&](const std::string& name, bool held) {
    return held_if(held, loader.used_by(0)).token_table(name, spec.vocabulary_size, spec.hidden_size);
  };

  DecoderWeights weights{.adapter_sites = loader.adapter_sites()};
  if (spec.tied_embeddings && !(spec.stored_head_unties && loader.has(head + ".weight"))) {
    // Of two tied tensors, a checkpoint may have kept either.
    weights.head = weights.embedding = table(loader.spelling({embedding, head}), first || last);
  } else {
    weights.embedding = table(embedding, first || (last && spec.last_stage_embeds));
    weights.head = table(head, last);
  }
  loader.cost().head_weights = static_cast<double>(spec.vocabulary_size) * spec.hidden_size;
  loader.record(spec.embedding_scale);

  const Loader at_body = loader.under(std::string_view(prefix).substr(0, prefix.rfind('.')));
  if (blueprint.load_entry) weights.entry = blueprint.load_entry(held_if(first, at_body));
  NormForm final_form = spec.norm;
  final_form.scale *= spec.logit_scale;
  const Loader at_end = held_if(last, at_body);
  if (spec.strands) weights.exit = blueprint.load_exit(at_end);
  if (!spec.final_norm.empty()) weights.final_norm = at_end.norm(spec.final_norm, spec.hidden_size, final_form);
  // save_pretrained calls Kimi-K2.5's layers blocks, and its first NVFP4 checkpoints have them outside the text model.
  const std::string layers = loader.spelling({prefix + spec.names.layers, prefix + "blocks", "language_model.layers"},
                                             ".0.input_layernorm.weight");
  const Range own = loader.sharding().stage.share_of(spec.layers);
  for (int layer = 0; layer < spec.layers; ++layer) {
    const Loader at_layer = loader.under(fmt::format("{}.{}", layers, layer));
    weights.layers.push_back(blueprint.load_layer(held_if(layer >= own.begin && layer < own.end, at_layer), layer));
  }
  return weights;
}

// Of a multimodal checkpoint, only the text model counts.
void check_all_tensors_used(const ModelConfig& config, const DecoderSpec& spec, const Weights& weights,
                            const Loader& loader) {
  const std::string prefix = find_text_model(loader, spec.names).prefix;
  const bool nested = !prefix.empty() && prefix != spec.names.body + "." && prefix != "model.";
  const bool multimodal = nested || config.settings.has("vision_config");
  const std::string text_prefix = nested ? prefix : prefix + spec.names.layers + ".";
  std::vector<std::string> unused = weights.unused();
  std::erase_if(unused, [&](const std::string& name) {
    return (multimodal && !name.starts_with(text_prefix)) || is_spare_tensor(name, config.settings, spec);
  });
  if (unused.empty()) return;
  const std::string finding = fmt::format("{} has no place for {} of the checkpoint's tensors, such as {}",
                                          config.settings.origin(), unused.size(), unused[0]);
  if (!config.overridden) fail(ErrorKind::kInvalid, "{}; check that it belongs to these weights", finding);
  log_warning("{}", finding);
}

}  // namespace estafet
