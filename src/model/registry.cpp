#include "model/registry.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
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

}  // namespace

ModelSummary check_model_config(const ModelConfig& config, const Sharding& sharding, const Capabilities* device) {
  const Family family = find_family(config.settings);
  const Blueprint blueprint = family.describe(config);
  const std::unique_ptr<Weights> weights = make_dummy_weights();
  LoadRecord record{*weights, sharding, device, std::string(family.architecture)};
  load_decoder_weights(blueprint, Loader(record, nullptr));
  return {std::string(family.architecture), blueprint.spec.vocabulary_size, blueprint.spec.layers,
          std::move(record.cost), record.block_multiple};
}

LoadedModel load_model(const ModelConfig& config, Weights& weights, Backend& backend, const Sharding& sharding,
                       const Peers& peers) {
  const Family family = find_family(config.settings);
  const Blueprint blueprint = family.describe(config);
  LoadRecord record{weights, sharding, &backend.capabilities(), std::string(family.architecture)};
  const Loader loader(record, &backend);
  DecoderWeights loaded = load_decoder_weights(blueprint, loader);
  check_all_tensors_used(config, blueprint.spec, weights, loader);
  return {.model = make_decoder(blueprint.spec, std::move(loaded), backend, sharding, peers),
          .identity = to_hex(sha256(fmt::format("{} {:016x}", record.fingerprint, weights.digest())))};
}

}  // namespace estafet
