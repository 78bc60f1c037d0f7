#include "cli/worker_command.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/system_memory.h"
#include "base/version.h"
#include "cli/drafter_loading.h"
#include "cli/environment.h"
#include "cli/model_loading.h"
#include "cli/serve_flags.h"
#include "cluster/worker.h"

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
  const int nodes = numa_node_count();
  if (nodes > 1 && place.count % nodes == 0) options.numa_node = place.index * nodes / place.count;
  return options;
}

[[noreturn]] void load_and_serve(Worker& worker, const Flags& flags, const ServeSettings& settings,
                                 int64_t available_bytes) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(settings.backend);
  const ModelFiles files = find_model_files(flags);
  const Sharding sharding = settings.parallel.topology.sharding_of(flags.integer("rank"));
  const LoadedModel loaded =
      load_model(files.config, *open_chosen_weights(flags, files), *backend, sharding, worker.peers());
  const bool drafts = settings.parallel.topology.reports_tokens(flags.integer("rank"));
  const LoadedDrafter drafting = drafts ? load_drafter(flags, settings) : LoadedDrafter{};
  // From here on the worker's threads use the model, so it must not be unwound.
  try {
    worker.serve(*loaded.model, drafting.drafter.get(),
                 {.identity = loaded.identity,
                  .arithmetic = backend->arithmetic(),
                  .shares = loaded.model->cache_parts(),
                  .weight_bytes = backend->weight_bytes() + drafting.bytes,
                  .host = settings.parallel.local_ranks.begin,
                  .available_bytes = available_bytes});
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
  settings.backend = backend_of_rank(settings.backend, parallel.local_ranks, rank);
  const bool has_own_cores = settings.backend.threads * parallel.local_ranks.size() <= default_thread_count();
  const int64_t available_bytes = available_memory_bytes();
  Worker worker({.head = {flags->text("head-host"), flags->integer("head-port")},
                 .rank = rank,
                 .topology = parallel.topology,
                 .terms = group_terms(*flags, settings),
                 .patience = parallel.patience,
                 .eager_wait = has_own_cores ? kEagerWaitWithOwnCores : kEagerWaitOnSharedCores,
                 .collective_host = environment_text("VLLM_HOST_IP"),
                 .transfer_host = environment_text("VLLM_NIXL_SIDE_CHANNEL_HOST")});
  try {
    load_and_serve(worker, *flags, settings, available_bytes);
  } catch (const std::exception& error) {
    worker.leave(error.what());
  }
}

int run_headless(const Flags& flags, ServeSettings settings) {
  Flags without_text = flags;
  without_text.set("skip-tokenizer-init", "true");
  const ModelFiles files = find_model_files(without_text);
  check_draft_model(without_text, settings, files, {});
  fit_ranks_to_model(flags, files, settings);
  const ParallelSettings& parallel = settings.parallel;
  const std::unique_ptr<LocalWorkers> workers = start_local_workers(flags, files, parallel, parallel.head);

  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT}) sigaddset(&awaited, signal);
  pthread_sigmask(SIG_BLOCK, &awaited, nullptr);
  for (int signal = SIGCHLD; signal == SIGCHLD; sigwait(&awaited, &signal)) {
    const std::optional<LocalWorkers::Ended> ended = workers->find_ended();
    if (!ended) continue;
    if (ended->status.succeeded()) break;
    fail(ErrorKind::kUnavailable, "{} {}", parallel.topology.describe(ended->rank), ended->status.to_string());
  }
  log_info("Stopping this host's ranks");
  return EXIT_SUCCESS;
}

control::Terms group_terms(const Flags& flags, const ServeSettings& settings) {
  const Topology& topology = settings.parallel.topology;
  control::Terms terms{{"the release", std::string(version())},
                       {"--tensor-parallel-size", std::to_string(topology.tensor)},
                       {"--pipeline-parallel-size", std::to_string(topology.stages)},
                       {"--data-parallel-size", std::to_string(topology.replicas)},
                       {"--enable-expert-parallel", topology.spreads_experts ? "on" : "off"},
                       {"--dtype", std::string(name_of(settings.backend.dtype))},
                       {"--quantization", std::string(name_of(settings.backend.quantization))},
                       {"--kv-cache-dtype", settings.backend.float8_cache ? "fp8" : "auto"},
                       {"--speculative-config", settings.speculation ? "given" : "not given"},
                       {"--block-size", flags.text("block-size")}};
  // The head decides these, so another host may leave them out but not contradict it.
  for (const std::string name : {"max-model-len", "max-num-seqs", "max-num-batched-tokens", "enable-prefix-caching"}) {
    if (flags.given(name) || !settings.parallel.headless) {
      terms.emplace_back("--" + name, flags.text(name).empty() ? "not given" : flags.text(name));
    }
  }
  return terms;
}

void fit_ranks_to_model(const Flags& flags, const ModelFiles& files, ServeSettings& settings) {
  Topology& topology = settings.parallel.topology;
  const ModelCost& cost = files.summary.cost;
  if (topology.spreads_experts && cost.expert_parameters == 0) {
    log_warning("--enable-expert-parallel has no effect: this model has no experts");
    topology.spreads_experts = false;
  }
  check_topology(topology, files.config);
  const int64_t of_replica =
      cost.parameters - cost.expert_parameters + cost.expert_parameters / topology.replicas_in_step();
  check_weights_fit(of_replica * settings.parallel.local_ranks.size() / topology.ranks_per_replica(),
                    with_stored_quantization(settings.backend, flags, files));
}

std::unique_ptr<LocalWorkers> start_local_workers(Flags flags, const ModelFiles& files,
                                                  const ParallelSettings& parallel, const Endpoint& head) {
  if (!parallel.local_ranks.empty()) {
    fetch_weights(flags);
    pin_draft_model(flags);
  }
  flags.set("model", files.path.string());
  flags.set("skip-tokenizer-init", "true");
  flags.set("enable-expert-parallel", parallel.topology.spreads_experts ? "true" : "false");
  // The transfer config comes from the head, and may hold a secret.
  for (const char* spent : {"revision", "download-dir", "kv-transfer-config", "chat-template"}) flags.erase(spent);
  std::vector<std::string> arguments = flags.to_arguments(serve_flags());
  arguments.insert(arguments.begin(), {"worker", "--head-host", head.host, "--head-port", std::to_string(head.port)});
  log_info("Starting {} of the {} ranks here, for the head at {}", parallel.local_ranks.size(),
           parallel.topology.ranks(), head.to_string());
  return std::make_unique<LocalWorkers>(parallel.local_ranks, arguments);
}

}  // namespace estafet
