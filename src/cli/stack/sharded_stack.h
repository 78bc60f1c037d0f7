#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "api/metrics.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/model_files.h"
#include "cluster/local_workers.h"
#include "cluster/rendezvous.h"
#include "engine/engine.h"

// The head of a server with several ranks.
namespace estafet {

struct LoadedRanks {
  std::unique_ptr<LocalWorkers> workers;
  std::vector<Member> members;
};

// Starts this host's ranks, waits until those of every host have loaded the model, and completes `settings`.
LoadedRanks load_ranks(const Flags& flags, const ModelFiles& files, ServeSettings& settings);

// `side_channel` is the instance's, and is given exactly when there is a transfer config.
std::unique_ptr<Engine> start_ranks(std::vector<Member> members, const ServeSettings& settings, Metrics& metrics,
                                    std::unique_ptr<Transport> side_channel);

}  // namespace estafet
