#pragma once

#include <cstdint>
#include <memory>

#include "backend/backend.h"
#include "cli/flags/flags.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/model_files.h"
#include "engine/drafting/drafter.h"

// Draft models and drafting heads. Each function does nothing where the settings ask for no drafter of its kind.
namespace estafet {

// As in vLLM, a head in the speculators format may be served by its own name. The flags then serve the model that it
// names, and draft with it.
void follow_speculator(Flags& flags);

struct LoadedDrafter {
  std::unique_ptr<Backend> backend;  // these two are a draft model's
  std::unique_ptr<Model> model;
  std::unique_ptr<Drafter> drafter;
  int64_t bytes = 0;  // of its weights and its cache
};

// Settles whether the drafter's checkpoint is a model or a head. Throws unless it can run, and fits the served model.
// Needs no weights.
void check_draft_model(const Flags& flags, ServeSettings& settings, const ModelFiles& served,
                       const ModelText& served_text);

// What a whole drafting head will take, or 0 if there is none. `stored_weight_bytes` is the size of one of the served
// model's weights. After check_draft_model() or pin_draft_model(). Needs no weights.
int64_t drafting_head_bytes(const Flags& flags, const ServeSettings& settings, const ModelFiles& served,
                            double stored_weight_bytes);

// Downloads the drafter's checkpoint, and makes the flags name its files and its method, for child processes.
void pin_draft_model(Flags& flags);

// A rank's share of the served model, with any head that drafts for it. After fetch_weights.
LoadedModel load_served_model(const Flags& flags, const ServeSettings& settings, const ModelFiles& files,
                              Backend& backend, const Sharding& sharding = {}, const Peers& peers = {});

// Every rank drafts with a head, and only one that `reports_tokens` with anything else.
LoadedDrafter load_drafter(const Flags& flags, const ServeSettings& settings, Model& served,
                           bool reports_tokens = true);

// Tells how to use a checkpoint's head, unless the flags say how to draft.
void mention_unused_head(const Flags& flags, const LoadedModel& served);

}  // namespace estafet
