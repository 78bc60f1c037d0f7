#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/flags/environment.h"
#include "cli/settings/serve_flags.h"
#include "cli/stack/device.h"
#include "cli/stack/drafter_loading.h"
#include "cli/stack/model_loading.h"
#include "cli/stack/sharded_stack.h"
#include "cli/stack/weight_placement.h"
#include "cli/stack/weight_sharing.h"
#include "cluster/worker.h"
#include "net/ucx_transport.h"

namespace estafet {
namespace {

// With a core for each thread, a rank loses nothing by staying awake for the others. Without, it keeps them waiting.
constexpr Duration kEagerWaitWithOwnCores = std::chrono::milliseconds(2);
constexpr Duration kEagerWaitOnSharedCores = std::chrono::microseconds(50);

FlagTable worker_flags() {
  using enum FlagKind;
  return combine({{"rank", kInteger, "", "This worker's rank"},
                  {"head-host", kText, "", "Where its head waits"},
                  {"head-port", kInteger, "", "The port there"}},
                 serve_flags());
}

// The host's ranks divide its cores, and its NUMA nodes where that goes evenly.
CpuOptions backend_of_rank(CpuOptions options, Range local_ranks, int rank) {
  const Place place{rank - local_ranks.begin, local_ranks.size()};
  if (options.threads == 0) options.threads = std::max(default_thread_count() / place.count, 1);
  const int nodes = nodes_divided_by(place.count);
  if (nodes > 1) options.numa_node = place.index * nodes / place.count;
  return options;
}

[[noreturn]] void load_and_serve(Worker& worker, const Flags& flags, const ServeSettings& settings,
                                 int64_t available_bytes) {
  const std::unique_ptr<Backend> backend = make_backend(settings);
  const ModelFiles files = find_model_files(flags);
  place_experts(*backend, choose_expert_placement(flags, files, settings), settings.backend);
  const Sharding sharding = settings.parallel.topology.sharding_of(flags.integer("rank"));
  const LoadedModel loaded = load_served_model(flags, settings, files, *backend, sharding, worker.peers());
  if (flags.integer("rank") == 0) mention_unused_head(flags, loaded);
  const bool reports = settings.parallel.topology.reports_tokens(flags.integer("rank"));
  const LoadedDrafter drafting = load_drafter(flags, settings, *loaded.model, reports);
  // From here on the worker's threads use the model, so it must not be unwound.
  try {
    worker.serve(*loaded.model, backend->collectives(), drafting.drafter.get(),
                 {.identity = loaded.identity,
                  .tower_identity = loaded.tower_identity,
                  .arithmetic = backend->arithmetic(),
                  .shares = loaded.model->cache_parts(),
                  .weight_bytes = backend_bytes(*backend, files.summary.cost, settings) + drafting.bytes,
                  // The ranks on a GPU share its memory, as if it were a host.
                  .host = settings.parallel.local_ranks.begin + (settings.gpu ? settings.gpu->device : 0),
                  .available_bytes = available_bytes,
                  .borrowed_bytes = settle_shared_weights(settings)});
  } catch (const std::exception& error) {
    worker.leave(error.what());
  }
}

}  // namespace

int run_worker(std::span<const std::string> args) {
  const auto flags = parse_flags({.usage = "estafet worker [FLAGS]",
                                  .summary = "Runs one rank of a server. `estafet serve` starts it.",
                                  .flags = worker_flags()},
                                 args);
  if (!flags) return EXIT_SUCCESS;
  ServeSettings settings = read_serve_settings(*flags);
  const ParallelSettings& parallel = settings.parallel;
  const int rank = flags->integer("rank");
  if (!flags->given("head-port") || rank < parallel.local_ranks.begin || rank >= parallel.local_ranks.end) {
    fail(ErrorKind::kInvalid,
         "a worker is not started by hand: run `estafet serve`, with --headless on a further host");
  }
  inherit_weight_store(getppid(), settings);
  settings.backend = backend_of_rank(settings.backend, parallel.local_ranks, rank);
  const bool has_own_cores = settings.backend.threads * parallel.local_ranks.size() <= default_thread_count();
  if (settings.gpu) settings.gpu->device = (rank - parallel.local_ranks.begin) % std::max(cuda_device_count(), 1);
  const int64_t available_bytes = device_memory_bytes(settings);
  Worker worker({.head = {flags->text("head-host"), flags->integer("head-port")},
                 .rank = rank,
                 .topology = parallel.topology,
                 .terms = group_terms(*flags, settings),
                 .patience = parallel.patience,
                 .eager_wait = has_own_cores ? kEagerWaitWithOwnCores : kEagerWaitOnSharedCores,
                 .collective_host = environment_text("VLLM_HOST_IP"),
                 .transfer_host = environment_text("VLLM_NIXL_SIDE_CHANNEL_HOST"),
                 .open_transport = make_ucx_transport,
                 .secret = parallel.secret,
                 .spans_hosts = parallel.spans_hosts()});
  try {
    load_and_serve(worker, *flags, settings, available_bytes);
  } catch (const std::exception& error) {
    worker.leave(error.what());
  }
}

}  // namespace estafet
