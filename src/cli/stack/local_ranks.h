#pragma once

#include <memory>

#include "cli/flags/flags.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/model_files.h"
#include "cluster/local_workers.h"
#include "cluster/protocol.h"

// The worker processes of one host, for a head and for a headless host alike.
namespace estafet {

// `estafet serve --headless`: runs this host's ranks until the head has gone, a rank has died or a signal comes.
int run_headless(const Flags& flags, ServeSettings settings);

// What every host must agree on.
control::Terms group_terms(const Flags& flags, const ServeSettings& settings);

// Checks that this host can run its ranks of the model, and drops expert parallelism if that has no experts.
void fit_ranks_to_model(const Flags& flags, const ModelFiles& files, ServeSettings& settings);

// After fit_ranks_to_model(). Fetches the weights, and starts this host's ranks.
std::unique_ptr<LocalWorkers> start_local_workers(Flags flags, const ModelFiles& files, const ServeSettings& settings,
                                                  const Endpoint& head);

}  // namespace estafet
