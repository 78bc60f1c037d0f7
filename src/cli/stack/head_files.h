#pragma once

#include <filesystem>
#include <optional>

#include "cli/flags/flags.h"
#include "cli/settings/speculative_config.h"

// The checkpoints of drafting heads.
namespace estafet {

// The folder of the drafter's checkpoint, or its GGUF file. It fetches what the cache lacks.
std::filesystem::path find_drafter_checkpoint(const Flags& flags, const SpeculativeConfig& config, bool with_weights);

// Makes the method that of a head, if the checkpoint that was taken for a draft model is one.
void recognize_head(const Flags& flags, SpeculativeConfig& config);

// The head that `config` asks for, without its weights.
std::optional<HeadSource> describe_head(const Flags& flags, const std::optional<SpeculativeConfig>& config);

// As in vLLM, a head in the speculators format may be served by its own name. The flags then serve the model that it
// names, and draft with it.
void follow_speculator(Flags& flags);

}  // namespace estafet
