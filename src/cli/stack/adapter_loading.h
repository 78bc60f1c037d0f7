#pragma once

#include <cstdint>
#include <vector>

#include "base/adapter.h"
#include "cli/flags/flags.h"
#include "cli/settings/serve_settings.h"

namespace estafet {

// Downloads the adapters of --lora-modules, and refuses what is wrong whatever the model, before its weights are
// loaded. The result names their folders, so that children need no network.
Flags with_adapters_fetched(Flags flags);

// Once the ranks have told their modules: reads those adapters, and gives them to the API's settings. Returns what each
// rank must keep free for adapters, beside its weights and its cache.
int64_t load_adapters(const Flags& flags, std::vector<AdaptableModule> modules, ServeSettings& settings);

}  // namespace estafet
