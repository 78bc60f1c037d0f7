#include "model/registry.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "model/decoder.h"
#include "model/drafters/headed_model.h"
#include "model/family_search.h"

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

}  // namespace

void check_architecture(const Settings& settings) { find_family(settings, all_families()); }

ModelSummary check_model_config(const ModelConfig& config, const Sharding& sharding, const Capabilities* device,
                                const HeadSource* head) {
  const Family family = find_family(config.settings, all_families());
  const Blueprint blueprint = family.describe(config);
  const std::unique_ptr<Weights> weights = make_dummy_weights();
  LoadRecord record{*weights, sharding, device, std::string(family.architecture)};
  DecoderWeights surveyed = load_decoder_weights(blueprint, Loader(record, nullptr));
  if (head != nullptr) check_head(*head, {config, family, blueprint.spec, record, std::move(surveyed)});
  return {std::string(family.architecture), blueprint.spec.vocabulary_size, blueprint.spec.layers,
          std::move(record.cost), record.block_multiple};
}

void check_model_tensors(const ModelConfig& config, Weights& weights) {
  const Blueprint blueprint = find_family(config.settings, all_families()).describe(config);
  LoadRecord record{weights};
  const Loader loader(record, nullptr);
  load_decoder_weights(blueprint, loader);
  check_all_tensors_used(config, blueprint.spec, weights, loader);
}

LoadedModel load_model(const ModelConfig& config, Weights& weights, Backend& backend, const Sharding& sharding,
                       const Peers& peers, const HeadSource* head) {
  const Family family = find_family(config.settings, all_families());
  Blueprint blueprint = family.describe(config);
  blueprint.spec.last_stage_embeds = head != nullptr;
  LoadRecord record{weights, sharding, &backend.capabilities(), std::string(family.architecture)};
  const Loader loader(record, &backend);
  DecoderWeights loaded = load_decoder_weights(blueprint, loader);
  check_all_tensors_used(config, blueprint.spec, weights, loader);
  std::string identity = to_hex(sha256(fmt::format("{} {:016x}", record.fingerprint, weights.digest())));
  if (head != nullptr) {
    return {make_headed_model(*head, {config, family, blueprint.spec, record, std::move(loaded)}, backend, peers),
            identity};
  }
  return {make_decoder(blueprint.spec, std::move(loaded), backend, sharding, peers), identity,
          !weights.made_up() && has_mtp_head(loader, family, blueprint.spec)};
}

}  // namespace estafet
