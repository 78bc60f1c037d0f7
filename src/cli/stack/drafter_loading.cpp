#include "cli/stack/drafter_loading.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/hub.h"
#include "checkpoint/weight_files.h"
#include "cli/stack/device.h"
#include "cli/stack/image_loading.h"
#include "cli/stack/model_loading.h"
#include "cli/stack/weight_placement.h"
#include "engine/drafting/lookup_drafters.h"
#include "engine/drafting/model_drafters.h"

namespace estafet {
namespace {

bool name_mentions(const std::string& name, const char* word) { return strcasestr(name.c_str(), word) != nullptr; }

bool has_config_file(const std::filesystem::path& folder) {
  std::error_code unknown;
  return std::filesystem::is_regular_file(folder / "config.json", unknown);
}

// The folder of the drafter's checkpoint, or its GGUF file. It fetches what the cache lacks.
std::filesystem::path find_drafter_checkpoint(const Flags& flags, const SpeculativeConfig& config, bool with_weights) {
  try {
    return resolve_model({.model = config.model,
                          .revision = config.revision,
                          .download_dir = flags.text("download-dir"),
                          .weights = with_weights && flags.text("load-format") != "dummy",
                          .tokenizer = false});
  } catch (const Error& error) {
    fail(error.kind(), "--speculative-config.model: {}", error.what());
  }
}

// Makes the method that of a head, if the checkpoint that was taken for a draft model is one.
void recognize_head(const Flags& flags, SpeculativeConfig& config) {
  if (config.method != SpeculativeConfig::Method::kDraftModel) return;
  const std::filesystem::path folder = find_drafter_checkpoint(flags, config, /*with_weights=*/false);
  if (!has_config_file(folder)) return;
  std::optional<HeadMethod> method = declared_head_method(read_model_config(folder, Json()).settings);
  // The first EAGLE's config.json is a plain Llama's.
  if (!method && name_mentions(std::filesystem::path(config.model).filename(), "eagle-")) method = HeadMethod::kEagle;
  if (!method) return;
  config.method = SpeculativeConfig::Method::kHead;
  config.head = *method;
}

// The head that `config` asks for, without its weights.
std::optional<HeadSource> describe_head(const Flags& flags, const std::optional<SpeculativeConfig>& config) {
  if (!config || config->method != SpeculativeConfig::Method::kHead) return std::nullopt;
  HeadSource source{.method = config->head};
  if (config->model.empty()) return source;
  source.config = read_model_config(find_drafter_checkpoint(flags, *config, /*with_weights=*/false), Json());
  return source;
}

bool has_draft_model(const std::optional<SpeculativeConfig>& config) {
  return config && config->method == SpeculativeConfig::Method::kDraftModel;
}

// The flags that would serve the draft model.
Flags draft_model_flags(Flags flags, const SpeculativeConfig& config) {
  for (const char* name : {"revision", "tokenizer", "tokenizer-revision", "chat-template", "hf-overrides",
                           "max-model-len", "quantization"}) {
    flags.erase(name);
  }
  if (flags.text("load-format") != "dummy") flags.erase("load-format");
  flags.set("model", config.model);
  if (!config.revision.empty()) flags.set("revision", config.revision);
  return flags;
}

ModelFiles find_draft_files(const Flags& draft_flags) {
  try {
    return find_model_files(draft_flags);
  } catch (const Error& error) {
    fail(error.kind(), "--speculative-config.model: {}", error.what());
  }
}

// Models of one family often give their reserved ids to different special tokens, which costs only a few guesses.
void check_same_tokens(const Tokenizer& served, const Tokenizer& draft, const std::string& name) {
  for (TokenId id = 0; id < std::min(served.vocabulary_size(), draft.vocabulary_size()); ++id) {
    if (served.token_bytes(id) == draft.token_bytes(id) || served.is_special(id) || draft.is_special(id)) continue;
    fail(ErrorKind::kInvalid,
         "the draft model {} has another vocabulary: its token {} is '{}', and the served model's is '{}'; choose a "
         "model with the same tokenizer",
         name, id, draft.token_spelling(id), served.token_spelling(id));
  }
}

LoadedDrafter load_draft_model(const Flags& flags, const SpeculativeConfig& config, ServeSettings settings) {
  const Flags draft_flags = draft_model_flags(flags, config);
  const ModelFiles files = find_draft_files(draft_flags);
  CpuOptions& options = settings.backend;
  options.quantization = config.quantization.value_or(options.quantization);
  check_weights_fit(files.summary.cost.parameters, with_stored_quantization(options, draft_flags, files), settings);
  fetch_weights(draft_flags);

  LoadedDrafter loaded{.backend = make_backend(settings)};
  loaded.model = load_model(files.config, *open_chosen_weights(draft_flags, files), *loaded.backend).model;
  const int context = std::min(config.max_model_len, files.config.context_length);
  auto drafter = std::make_unique<ModelDrafter>(*loaded.model, context, settings.engine.pipeline_stages, &Clock::now);
  log_info("Drafting with {} ({}), weights: {}, cache: {} tokens ({})", config.model, files.summary.architecture,
           format_bytes(loaded.backend->weight_bytes()), context, format_bytes(drafter->cache_bytes()));
  loaded.bytes = backend_bytes(*loaded.backend, files.summary.cost, settings) + drafter->cache_bytes();
  loaded.drafter = std::move(drafter);
  return loaded;
}

}  // namespace

void follow_speculator(Flags& flags) {
  const std::string name = flags.text("model");
  // The hub is asked only about a likely name, so that no other start waits for it twice.
  const bool likely = name_mentions(name, "specul") || name_mentions(name, "eagle") || name_mentions(name, "dflash");
  if (!likely && !has_config_file(name)) return;
  const std::filesystem::path folder = resolve_model({.model = name,
                                                      .revision = flags.text("revision"),
                                                      .download_dir = flags.text("download-dir"),
                                                      .weights = false,
                                                      .tokenizer = false});
  if (!has_config_file(folder)) return;
  if (read_text_file(folder / "config.json").find("\"speculators_model_type\"") == std::string::npos) return;

  const Settings settings = read_model_config(folder, Json()).settings;
  const std::optional<HeadMethod> method = declared_head_method(settings);
  if (!method) return;
  const std::optional<Settings> about = settings.object("speculators_config");
  const std::optional<Settings> verifier = about ? about->object("verifier") : std::nullopt;
  const std::optional<std::string> served = verifier ? verifier->text("name_or_path") : std::nullopt;
  if (!served) settings.reject("speculators_config", "it must name the model to serve, in verifier.name_or_path");

  Json config{{"model", name}, {"method", name_of(*method)}};
  if (flags.given("revision")) config["revision"] = flags.text("revision");
  config.update(flags.json("speculative-config"));
  log_info("{} is a drafting head, so {} is served with it", name, *served);
  if (!flags.given("served-model-name")) flags.set("served-model-name", name);
  flags.set("speculative-config", dump_json(config));
  flags.set("model", *served);
  flags.erase("revision");
}

void check_draft_model(const Flags& flags, ServeSettings& settings, const ModelFiles& served,
                       const ModelText& served_text) {
  if (!settings.speculation) return;
  recognize_head(flags, *settings.speculation);
  settings.engine.speculation = settings.speculation->engine_options();
  if (const std::optional<HeadSource> head = describe_head(flags, settings.speculation)) {
    const Capabilities device = device_capabilities(flags);
    check_model_config(served.config, settings.parallel.topology.sharding_of(0), &device, &*head);
  }
  if (!has_draft_model(settings.speculation)) return;
  const std::string& name = settings.speculation->model;
  const Flags draft_flags = draft_model_flags(flags, *settings.speculation);
  const ModelFiles files = find_draft_files(draft_flags);
  if (files.summary.vocabulary_size != served.summary.vocabulary_size) {
    fail(ErrorKind::kInvalid,
         "the draft model {} has another vocabulary: {} tokens, and the served model has {}; choose a model with the "
         "same vocab_size",
         name, files.summary.vocabulary_size, served.summary.vocabulary_size);
  }
  if (!served_text.tokenizer || !(files.gguf || Tokenizer::find_file(files.path))) return;
  check_same_tokens(*served_text.tokenizer, load_model_text(draft_flags, files).tokenizer.value(), name);
}

int64_t drafting_head_bytes(const Flags& flags, const ServeSettings& settings, const ModelFiles& served,
                            double stored_weight_bytes) {
  const std::optional<HeadSource> head = describe_head(flags, settings.speculation);
  if (!head) return 0;
  const int64_t parameters = check_model_config(served.config, {}, nullptr, &*head).drafter_parameters;
  // A head with a checkpoint of its own does not share the model's format.
  const double weight_bytes =
      head->config ? bytes_per_weight(settings.backend, /*sensitive=*/false) : stored_weight_bytes;
  return std::llround(static_cast<double>(parameters) * weight_bytes);
}

void pin_draft_model(Flags& flags) {
  Json object = flags.json("speculative-config");
  if (object.empty()) return;
  std::vector<std::string> notices;
  std::optional<SpeculativeConfig> config = read_speculative_config(object, notices);
  if (!config || config->model.empty()) return;
  recognize_head(flags, *config);
  if (has_draft_model(config)) find_draft_files(draft_model_flags(flags, *config));
  object["model"] = find_drafter_checkpoint(flags, *config, /*with_weights=*/true).string();
  object["method"] = config->method_name();
  object.erase("revision");
  flags.set("speculative-config", dump_json(object));
}

LoadedModel load_served_model(const Flags& flags, const ServeSettings& settings, const ModelFiles& files,
                              Backend& backend, const Sharding& sharding, const Peers& peers) {
  std::optional<HeadSource> head = describe_head(flags, settings.speculation);
  std::unique_ptr<Weights> head_weights;
  if (head && head->config) {
    const std::filesystem::path folder = find_drafter_checkpoint(flags, *settings.speculation, /*with_weights=*/true);
    head_weights =
        flags.text("load-format") == "dummy" ? make_dummy_weights() : open_safetensors(folder, head->config->scheme);
    head->weights = head_weights.get();
  }
  LoadedModel loaded =
      load_model(files.config, *open_chosen_weights(flags, files), backend, sharding, peers, head ? &*head : nullptr);
  load_image_encoder(flags, settings, files, backend, sharding, loaded);
  return loaded;
}

LoadedDrafter load_drafter(const Flags& flags, const ServeSettings& settings, Model& served, bool reports_tokens) {
  const std::optional<SpeculativeConfig>& config = settings.speculation;
  if (DraftHead* head = served.draft_head()) {
    if (reports_tokens) {
      log_info("Drafting with the {} head of {}", config->method_name(),
               config->model.empty() ? flags.text("model") : config->model);
    }
    return {.drafter = std::make_unique<HeadDrafter>(*head, &Clock::now)};
  }
  if (!config || !reports_tokens) return {};
  if (has_draft_model(config)) return load_draft_model(flags, *config, settings);
  if (config->method == SpeculativeConfig::Method::kSuffix) {
    return {.drafter = std::make_unique<SuffixDrafter>(config->suffix)};
  }
  return {.drafter = std::make_unique<NgramDrafter>(config->shortest_match, config->longest_match)};
}

void mention_unused_head(const Flags& flags, const LoadedModel& served) {
  if (!served.has_unused_head || flags.given("speculative-config")) return;
  log_info(
      "This checkpoint has a head that guesses further tokens, which speeds up decoding and changes no answer. To use "
      "it, add --speculative-config '{{\"method\": \"mtp\"}}'");
}

}  // namespace estafet
