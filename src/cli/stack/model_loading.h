#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "cli/flags/flags.h"
#include "cli/settings/cache_size.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/model_files.h"

// What comes before and after the loading of weights, wherever they are loaded.
namespace estafet {

// Downloads the model, its tokenizer and any draft model, and points the flags at their files, keeping the served
// name. Children started with `{"serve"} + flags.to_arguments(serve_flags())` then need no network.
// Returns what it read of the model.
ModelFiles resolve_model_flags(Flags& flags);

// All settings that change the values in the cache.
std::string describe_precision(const CpuOptions& options);

// For a model that is loaded in this process: the lines "Loaded ..." and "Kernels: ...".
void log_load_time(const Flags& flags, const ModelFiles& files, Time start);
void log_kernels(const Backend& backend, const CpuOptions& options, int64_t drafter_bytes = 0);

// Sizes the cache for the host in `hosts` that has the least room, and completes the engine's and the API's settings.
void settle_cache(const Flags& flags, std::vector<MemoryFacts> hosts, const std::string& identity,
                  const std::string& arithmetic, ServeSettings& settings);

}  // namespace estafet
