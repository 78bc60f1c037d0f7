#include "cli/stack/drafter_loading.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/weight_files.h"
#include "cli/stack/device.h"
#include "cli/stack/model_loading.h"
#include "engine/drafting/model_drafter.h"
#include "engine/drafting/ngram_drafter.h"

namespace estafet {
namespace {

bool has_draft_model(const std::optional<SpeculativeConfig>& config) {
  return config && config->method == SpeculativeConfig::Method::kDraftModel;
}

// The flags that would serve the draft model.
Flags draft_model_flags(Flags flags, const SpeculativeConfig& config) {
  for (const char* name :
       {"revision", "tokenizer", "tokenizer-revision", "chat-template", "hf-overrides", "max-model-len"}) {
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
  loaded.bytes = backend_bytes(*loaded.backend, settings) + drafter->cache_bytes();
  loaded.drafter = std::move(drafter);
  return loaded;
}

}  // namespace

void check_draft_model(const Flags& flags, const ServeSettings& settings, const ModelFiles& served,
                       const ModelText& served_text) {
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

void pin_draft_model(Flags& flags) {
  Json object = flags.json("speculative-config");
  std::vector<std::string> notices;
  const std::optional<SpeculativeConfig> config = read_speculative_config(object, notices);
  if (!has_draft_model(config)) return;
  const Flags draft_flags = draft_model_flags(flags, *config);
  object["model"] = find_draft_files(draft_flags).path.string();
  object.erase("revision");
  fetch_weights(draft_flags);
  flags.set("speculative-config", dump_json(object));
}

LoadedDrafter load_drafter(const Flags& flags, const ServeSettings& settings) {
  const std::optional<SpeculativeConfig>& config = settings.speculation;
  if (!config) return {};
  if (has_draft_model(config)) return load_draft_model(flags, *config, settings);
  return {.drafter = std::make_unique<NgramDrafter>(config->shortest_match, config->longest_match)};
}

}  // namespace estafet
