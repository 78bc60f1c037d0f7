#pragma once

#include <cstdint>
#include <memory>

#include "backend/backend.h"
#include "cli/flags/flags.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/model_files.h"
#include "engine/drafting/drafter.h"

// Each of these does nothing where the settings ask for no speculation, or for none of its kind.
namespace estafet {

struct LoadedDrafter {
  std::unique_ptr<Backend> backend;  // these two are a draft model's
  std::unique_ptr<Model> model;
  std::unique_ptr<Drafter> drafter;
  int64_t bytes = 0;  // of its weights and its cache
};

// Throws unless the draft model can run and has the served model's vocabulary. Needs no weights.
void check_draft_model(const Flags& flags, const ServeSettings& settings, const ModelFiles& served,
                       const ModelText& served_text);

// Downloads the draft model, and makes the flags name its files, for child processes.
void pin_draft_model(Flags& flags);

LoadedDrafter load_drafter(const Flags& flags, const ServeSettings& settings);

}  // namespace estafet
