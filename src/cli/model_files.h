#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/config.h"
#include "cli/flags.h"
#include "model/registry.h"

namespace estafet {

struct ModelFiles {
  std::filesystem::path folder;
  std::optional<std::filesystem::path> tokenizer_folder;  // none with --skip-tokenizer-init
  ModelConfig config;
  ModelSummary summary;
};

// Fetches everything but the weights, so that a model which cannot run is refused before the long download.
ModelFiles find_model_files(const Flags& flags);

// Completes ModelFiles::folder. Dummy weights need nothing.
void fetch_weights(const Flags& flags);

}  // namespace estafet
