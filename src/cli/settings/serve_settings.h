#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/options.h"
#include "backend/cpu/cpu_backend.h"
#include "cli/flags/flags.h"
#include "cli/settings/cache_size.h"
#include "cli/settings/connectors.h"
#include "cli/settings/parallel_settings.h"
#include "cli/settings/speculative_config.h"
#include "cli/settings/transfer_config.h"
#include "cuda/cuda_backend.h"
#include "engine/options.h"
#include "images/reader.h"
#include "messaging/event_publisher.h"

namespace estafet {

// What the flags and the environment say. Whatever depends on the model is filled in once that is loaded.
struct ServeSettings {
  CpuOptions backend;              // with a GPU, its threads read the weights and run any experts that stay on the CPU
  std::optional<CudaOptions> gpu;  // with --device cuda
  ParallelSettings parallel;
  CacheSettings cache;
  EngineOptions engine;
  std::optional<TransferConfig> transfer;
  std::optional<SpeculativeConfig> speculation;
  std::optional<TierConfig> tiers;
  std::optional<messaging::PublisherOptions> events;
  ApiOptions api;
  images::ReaderOptions images;
  std::string tower_identity;        // empty if the ranks have loaded no vision tower
  int weight_sharers = 1;            // the instances that divide the cost of shared weights
  std::vector<std::string> notices;  // of settings that have no effect, or not the usual one
};

// Touches no file and no socket. Throws an Error that names the setting at fault.
ServeSettings read_serve_settings(const Flags& flags);

// For a model whose cache has a row for several tokens. Raises the default block size until pages hold whole rows, and
// throws if a given one does not.
void fit_block_size(const Flags& flags, int model_multiple, ServeSettings& settings);

// --max-model-len, or the model's own length. Throws if it is past that.
int requested_model_length(const Flags& flags, int context_length);

}  // namespace estafet
