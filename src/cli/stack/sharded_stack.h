#pragma once

#include <memory>
#include <vector>

#include "api/metrics.h"
#include "cli/flags/flags.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/model_files.h"
#include "cluster/local_workers.h"
#include "cluster/protocol.h"
#include "cluster/rendezvous.h"
#include "engine/engine.h"

// A server with several ranks: its head, and the worker processes of each host.
namespace estafet {

// `estafet serve --headless`: runs this host's ranks until the head has gone, a rank has died or a signal comes.
int run_headless(const Flags& flags, ServeSettings settings);

// What every host must agree on.
control::Terms group_terms(const Flags& flags, const ServeSettings& settings);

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
