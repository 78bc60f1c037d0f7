#pragma once

#include "api/options.h"
#include "cli/stack/model_files.h"

namespace estafet {

// Sets the sampling defaults and the end tokens, from the generation config that the flags choose.
void apply_generation_config(const Flags& flags, const ModelFiles& files, const ModelText& text, ApiOptions& api);

}  // namespace estafet
