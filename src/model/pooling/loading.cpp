#include "model/pooling/loading.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "model/loading/sources.h"
#include "model/pooling/encoder.h"
#include "model/pooling/pooled_decoder.h"

namespace estafet {
namespace {

// Each module's weights are in its own folder. A survey has no backend, and made-up weights.
void load_head_modules(const PoolingPlan& plan, LoadRecord& whole, Backend* backend, PoolingHead& head) {
  for (const SentenceModule& module : plan.files.modules) {
    if (module.kind != "Dense" && module.kind != "LayerNorm") continue;
    const auto weights = whole.weights.made_up() ? make_dummy_weights() : open_safetensors(module.folder);
    LoadRecord record{.weights = *weights, .device = whole.device, .architecture = module.kind};
    head.add_module(Loader(record, backend), module);
    whole.cost.parameters += record.cost.parameters;
    if (backend != nullptr) whole.fingerprint += fmt::format("{}{:016x} ", record.fingerprint, weights->digest());
  }
}

void require_classifier(const Loader& loader, std::initializer_list<std::string_view> names) {
  if (loader.has(loader.spelling(names) + ".weight")) return;
  fail(ErrorKind::kInvalid,
       "the checkpoint has no classifier (no tensor {}.weight); serve it with --convert embed, or name a decoder's "
       "labels in --hf-overrides, by classifier_from_token and method",
       *names.begin());
}

struct EncoderParts {
  EncoderWeights weights;
  PoolingHead head;
};

EncoderParts load_encoder_parts(const PoolingPlan& plan, const ModelConfig& config, LoadRecord& record,
                                Backend* backend) {
  const EncoderFamily& family = *find_encoder_family(config.settings);
  const Loader loader(record, backend);
  if (plan.has_classifier()) require_classifier(loader, {"classifier", "classifier.out_proj"});
  EncoderWeights weights = family.load(config, loader);
  loader.record(weights.layers.front().attention.heads);
  PoolingHead head(weights.hidden_size);
  if (plan.has_classifier()) {
    family.load_classifier(config.settings, loader, count_of(read_labels(config.settings)), head);
  }
  load_head_modules(plan, record, backend, head);
  return {std::move(weights), std::move(head)};
}

// The heads of other tasks are left over, and so are lists of positions and types.
void check_encoder_tensors_used(const ModelConfig& config, const Weights& weights) {
  for (const std::string& name : weights.unused()) {
    const auto has = [dotted = "." + name](std::string_view part) { return dotted.find(part) != std::string::npos; };
    const bool in_body = has(".embeddings.") || has(".encoder.") || has(".layers.");
    if (!in_body || name.ends_with("_ids") || config.overridden) continue;
    fail(ErrorKind::kInvalid, "{} has no place for the checkpoint's tensor {}; check that it belongs to these weights",
         config.settings.origin(), name);
  }
}

// The rows of the output head that give the labels' logits.
LinearSource label_rows(const PoolingPlan& plan, const Settings& settings, const Loader& loader, int hidden_size) {
  settings.require_absent("final_logit_softcapping");
  const int vocabulary_size = settings.required_count("vocab_size");
  std::vector<Range> rows;
  for (const TokenId token : plan.label_tokens) {
    if (token < 0 || token >= vocabulary_size) {
      fail(ErrorKind::kInvalid, "the label's token {} is outside the vocabulary of {}", token, vocabulary_size);
    }
    rows.push_back({token, token + 1});
  }
  const std::string name =
      loader.spelling({"lm_head", "model.embed_tokens", "embed_tokens", "model.language_model.embed_tokens"});
  if (name != "lm_head" && settings.flag("tie_word_embeddings") == false) require_classifier(loader, {"lm_head"});
  return loader.sources({{name, vocabulary_size, rows}}, hidden_size);
}

int decoder_width(const Settings& settings) {
  return settings.required_count(settings.has("n_embd") && !settings.has("hidden_size") ? "n_embd" : "hidden_size");
}

PoolingHead load_decoder_head(const PoolingPlan& plan, const ModelConfig& config, LoadRecord& record,
                              Backend* backend) {
  const Settings& settings = config.settings;
  const Loader loader(record, backend);
  PoolingHead head(decoder_width(settings));
  if (!plan.label_tokens.empty()) {
    const float logit_scale = check_model_config(as_headless_decoder(config)).logit_scale;
    head.add_product(loader, label_rows(plan, settings, loader, head.size()), logit_scale);
    if (plan.takes_odds) head.take_difference();
    loader.record(plan.label_tokens, plan.takes_odds);
  } else if (plan.has_classifier()) {
    require_classifier(loader, {"score"});
    const bool bias = !loader.made_up() && loader.has("score.bias");
    head.add_dense(loader, "score", {.outputs = count_of(read_labels(settings)), .bias = bias});
  } else if (!loader.made_up() && loader.has("score.weight")) {
    // A classifier that serves as an embedder has no use for it.
    loader.tensor("score.weight", {count_of(read_labels(settings)), head.size()});
  }
  load_head_modules(plan, record, backend, head);
  return head;
}

std::string architecture_of(const Settings& settings) {
  const std::vector<std::string> names = settings.texts("architectures");
  return names.empty() ? settings.text("model_type").value_or("") : names.front();
}

}  // namespace

ModelSummary check_pooling_config(const PoolingPlan& plan, ModelConfig& config, const Capabilities& device) {
  const std::unique_ptr<Weights> weights = make_dummy_weights();
  LoadRecord record{.weights = *weights, .device = &device, .architecture = architecture_of(config.settings)};
  if (!plan.is_encoder) {
    ModelSummary summary = check_model_config(as_headless_decoder(config), {}, &device);
    load_decoder_head(plan, config, record, nullptr);
    summary.architecture = record.architecture;
    return summary;
  }
  const EncoderWeights surveyed = load_encoder_parts(plan, config, record, nullptr).weights;
  config.context_length = surveyed.most_tokens;
  return {.architecture = record.architecture,
          .vocabulary_size = surveyed.vocabulary_size,
          .layers = count_of(surveyed.layers),
          .cost = std::move(record.cost)};
}

LoadedPoolingModel load_pooling_model(const PoolingPlan& plan, const ModelConfig& config, int block_size,
                                      Weights& weights, Backend& backend) {
  LoadRecord record{
      .weights = weights, .device = &backend.capabilities(), .architecture = architecture_of(config.settings)};
  const auto identity = [&](const auto& body) {
    return to_hex(sha256(fmt::format("{} {} {}", body, record.fingerprint, name_of(plan.type))));
  };
  if (plan.is_encoder) {
    EncoderParts parts = load_encoder_parts(plan, config, record, &backend);
    check_encoder_tensors_used(config, weights);
    return {make_encoder(std::move(parts.weights), plan.type, std::move(parts.head), backend),
            identity(weights.digest())};
  }
  // The head comes first, so that the decoder finds no tensor left over.
  PoolingHead head = load_decoder_head(plan, config, record, &backend);
  LoadedModel decoder = load_model(as_headless_decoder(config), weights, backend);
  return {make_pooled_decoder(std::move(decoder.model), decoder_width(config.settings), block_size, plan.type,
                              std::move(head), backend),
          identity(decoder.identity)};
}

}  // namespace estafet
