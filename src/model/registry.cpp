#include "model/registry.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/strings.h"
#include "model/decoder.h"
#include "model/drafters/headed_model.h"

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

// For architectures whose names do not show which family they are near, by how the name starts.
constexpr auto kAdvice = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"ChatGLM", "GLM-4 runs as GlmForCausalLM, from the repositories whose names end in -hf"},
    {"DeciLM", "the nearest that run are LlamaForCausalLM, from which it is derived, and NemotronHForCausalLM"},
});

// Endings of the names of models that give vectors, scores or labels.
constexpr auto kOtherTasks = std::to_array<std::string_view>(
    {"Classification", "ForMaskedLM", "ForQuestionAnswering", "ForRetrieval", "Embedding", "RewardModel", "Model"});
constexpr std::string_view kOtherTaskRefusal =
    "embeddings and scores come only from BERT, RoBERTa, XLM-RoBERTa, ModernBERT and the decoders that run, with no "
    "head or one for sequence classification";

// Shorter beginnings are shared by chance.
constexpr size_t kLeastSharedLetters = 3;

std::string_view stem_of(std::string_view architecture) { return architecture.substr(0, architecture.find("For")); }

// How many letters two architectures start with alike. They count only if they make whole words in one of the two,
// such as Kimi, Phi or GLM.
size_t shared_letters(std::string_view first, std::string_view second) {
  const std::string ours = to_lower_case(stem_of(first));
  const std::string theirs = to_lower_case(stem_of(second));
  const auto shared = static_cast<size_t>(std::ranges::mismatch(ours, theirs).in1 - ours.begin());
  const auto inside_word = [&](std::string_view name) {
    return shared < name.size() && name[shared] >= 'a' && name[shared] <= 'z';
  };
  return inside_word(first) && inside_word(second) ? 0 : shared;
}

// Empty if none is near. Of equally near ones, the shortest name is the plainest model.
std::string_view nearest_name(std::string_view name, const std::set<std::string_view>& known) {
  const auto rank = [&](std::string_view other) { return std::pair(shared_letters(name, other), -std::ssize(other)); };
  const std::string_view best = *std::ranges::max_element(known, {}, rank);
  return shared_letters(name, best) >= kLeastSharedLetters ? best : std::string_view();
}

std::string advise(const Settings& settings, std::string_view name, const std::set<std::string_view>& known,
                   std::span<const Family> families) {
  for (const auto& [start, advice] : kAdvice) {
    if (name.starts_with(start)) return fmt::format("that is not supported; {}", advice);
  }
  const auto ends_name = [&](std::string_view ending) { return name.ends_with(ending); };
  const bool other_task =
      std::ranges::any_of(kOtherTasks, ends_name) && !ends_name("HeadModel") && !ends_name("ChatModel");
  const std::string_view reason = other_task ? kOtherTaskRefusal : "that is not supported";
  const auto text = std::ranges::find(families, settings.text(kTextModelTypeKey).value_or(""), &Family::model_type);
  const std::string_view nearest = text != families.end() ? text->architecture : nearest_name(name, known);
  if (nearest.empty()) return fmt::format("{}; those that run are {}", reason, fmt::join(known, ", "));
  return fmt::format("{}; the nearest that runs is {}{}", reason, nearest,
                     text != families.end() ? ", the kind of its text model" : "");
}

// Throws kUnsupported if there is none, and names the nearest thing that runs.
// model_type decides only in a configuration that was saved without its model, and so names no architecture.
Family find_family(const Settings& settings) {
  const std::vector<Family> families = all_families();
  const bool by_type = settings.texts("architectures").empty() && settings.has("model_type");
  const std::string_view key = by_type ? "model_type" : "architectures";
  const std::vector<std::string> names = settings.texts(key);
  for (const Family& family : families) {
    const bool saved = !family.saved_as.empty() && std::ranges::count(names, family.saved_as) > 0;
    if (saved && settings.text("model_type") == family.model_type) return family;
  }
  std::set<std::string_view> known;
  for (const Family& family : families) {
    const std::string_view name = by_type ? family.model_type : family.architecture;
    if (std::ranges::count(names, name) > 0) return family;
    known.insert(name);
  }
  settings.reject(key, advise(settings, names.empty() ? "" : names.front(), known, families), ErrorKind::kUnsupported);
}

}  // namespace

void check_architecture(const Settings& settings) { find_family(settings); }

ModelSummary check_model_config(const ModelConfig& config, const Sharding& sharding, const Capabilities* device,
                                const HeadSource* head) {
  const Family family = find_family(config.settings);
  const Blueprint blueprint = family.describe(config);
  const std::unique_ptr<Weights> weights = make_dummy_weights();
  LoadRecord record{*weights, sharding, device, std::string(family.architecture)};
  DecoderWeights surveyed = load_decoder_weights(blueprint, Loader(record, nullptr));
  const int64_t drafter_parameters =
      head != nullptr ? check_head(*head, {config, family, blueprint.spec, record, std::move(surveyed)}).parameters : 0;
  return {std::string(family.architecture),
          blueprint.spec.vocabulary_size,
          blueprint.spec.layers,
          std::move(record.cost),
          record.block_multiple,
          blueprint.spec.logit_scale,
          drafter_parameters};
}

void check_model_tensors(const ModelConfig& config, Weights& weights) {
  const Blueprint blueprint = find_family(config.settings).describe(config);
  LoadRecord record{weights};
  const Loader loader(record, nullptr);
  load_decoder_weights(blueprint, loader);
  check_all_tensors_used(config, blueprint.spec, weights, loader);
}

LoadedModel load_model(const ModelConfig& config, Weights& weights, Backend& backend, const Sharding& sharding,
                       const Peers& peers, const HeadSource* head) {
  const Family family = find_family(config.settings);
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
