#include "model/registry.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "model/decoder.h"

namespace estafet {

#define ESTAFET_FAMILY_FILE(name) std::vector<Family> name##_families();
#include "family_files.inc"
#undef ESTAFET_FAMILY_FILE

namespace {

std::vector<Family> all_families() {
  std::vector<Family> families;
#define ESTAFET_FAMILY_FILE(name) std::ranges::copy(name##_families(), std::back_inserter(families));
#include "family_files.inc"
#undef ESTAFET_FAMILY_FILE
  return families;
}

// model_type decides only in a configuration that was saved without its model, and so names no architecture.
Family find_family(const Settings& settings) {
  const std::vector<std::string> architectures = settings.texts("architectures");
  const bool by_type = architectures.empty() && settings.has("model_type");
  std::string supported;
  for (const Family& family : all_families()) {
    const std::string_view name = by_type ? family.model_type : family.architecture;
    if (by_type ? settings.text("model_type") == name : std::ranges::count(architectures, name) > 0) return family;
    supported.append(supported.empty() ? "" : ", ").append(name);
  }
  settings.reject(by_type ? "model_type" : "architectures", "the supported ones are " + supported,
                  ErrorKind::kUnsupported);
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

// A tensor that nothing reads means that the configuration describes another model than the weights do.
// Of a multimodal checkpoint, only the text model counts.
void check_all_tensors_used(const ModelConfig& config, int layers, const Weights& weights, const std::string& body) {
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

}  // namespace

ModelSummary check_model_config(const ModelConfig& config, const Sharding& sharding) {
  const Family family = find_family(config.settings);
  const Blueprint blueprint = family.describe(config);
  const std::unique_ptr<Weights> weights = make_dummy_weights();
  LoadRecord record{*weights, sharding};
  load_decoder_weights(blueprint, Loader(record, nullptr));
  return {std::string(family.architecture), blueprint.spec.vocabulary_size, blueprint.spec.layers,
          std::move(record.cost), record.block_multiple};
}

LoadedModel load_model(const ModelConfig& config, Weights& weights, Backend& backend, const Sharding& sharding,
                       const Peers& peers) {
  const Blueprint blueprint = find_family(config.settings).describe(config);
  LoadRecord record{weights, sharding};
  const Loader loader(record, &backend);
  DecoderWeights loaded = load_decoder_weights(blueprint, loader);
  check_all_tensors_used(config, blueprint.spec.layers, weights, find_text_model(loader));
  return {.model = make_decoder(blueprint.spec, std::move(loaded), backend, sharding, peers),
          .identity = to_hex(sha256(fmt::format("{} {:016x}", record.fingerprint, weights.digest())))};
}

}  // namespace estafet
