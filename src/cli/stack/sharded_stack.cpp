#include "cli/stack/sharded_stack.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/version.h"
#include "cli/settings/serve_flags.h"
#include "cli/stack/adapter_loading.h"
#include "cli/stack/device.h"
#include "cli/stack/drafter_loading.h"
#include "cli/stack/model_loading.h"
#include "cli/stack/weight_placement.h"
#include "cli/stack/weight_sharing.h"
#include "cluster/sharded_engine.h"
#include "net/interfaces.h"
#include "replicas/balancer.h"

namespace estafet {
namespace {

// For comparing hosts. The method of a drafter with a checkpoint is left out, since a host that has not read the
// checkpoint yet takes a drafting head for a draft model.
std::string describe_drafting(const std::optional<SpeculativeConfig>& config) {
  if (!config) return "none";
  return config->model.empty() ? std::string(config->method_name()) : "a model";
}

// Checks that this host can run its ranks of the model, and drops expert parallelism if that has no experts.
void fit_ranks_to_model(const Flags& flags, const ModelFiles& files, ServeSettings& settings) {
  Topology& topology = settings.parallel.topology;
  const ModelCost& cost = files.summary.cost;
  if (topology.spreads_experts && cost.expert_parameters == 0) {
    log_warning("--enable-expert-parallel has no effect: this model has no experts");
    topology.spreads_experts = false;
  }
  check_topology(topology, files.config);
  if (settings.parallel.local_ranks.empty()) return;
  check_model_fits(flags, files, settings, choose_expert_placement(flags, files, settings));
}

// After fit_ranks_to_model(). Fetches the weights, and starts this host's ranks.
std::unique_ptr<LocalWorkers> start_local_workers(Flags flags, const ModelFiles& files, const ServeSettings& settings,
                                                  const Endpoint& head) {
  const ParallelSettings& parallel = settings.parallel;
  if (!parallel.local_ranks.empty()) {
    fetch_weights(flags);
    pin_draft_model(flags);
  }
  flags.set("model", files.path.string());
  flags.set("skip-tokenizer-init", "true");
  flags.set("enable-expert-parallel", parallel.topology.spreads_experts ? "true" : "false");
  // The transfer config comes from the head, and may hold a secret.
  for (const char* spent : {"revision", "download-dir", "kv-transfer-config", "chat-template"}) flags.erase(spent);
  ChildOptions command{.args = flags.to_arguments(serve_flags())};
  command.args.insert(command.args.begin(),
                      {"worker", "--head-host", head.host, "--head-port", std::to_string(head.port)});
  command.environment[kSecretVariable] = parallel.secret;
  command.environment[kWeightSharersVariable] = std::to_string(settings.weight_sharers);
  pass_weight_store(settings.backend.shared_weights.get(), command);
  log_info("Starting {} of the {} ranks here, for the head at {}", parallel.local_ranks.size(),
           parallel.topology.ranks(), head.to_string());
  return std::make_unique<LocalWorkers>(parallel.local_ranks, command);
}

// If the head's address is a service's or a NAT's, it listens on the interface that leads there.
Endpoint endpoint_for_workers(const ParallelSettings& parallel) {
  if (!parallel.spans_hosts()) return {"127.0.0.1", 0};
  const net::IpAddress named = net::resolve_host(parallel.head.host).front();
  return {(named.is_loopback() ? named : net::address_towards(parallel.head.host)).to_string(), parallel.head.port};
}

std::vector<MemoryFacts> memory_of_hosts(const std::vector<Member>& members, int block_size) {
  std::map<int, std::vector<const control::Loaded*>> by_host;
  for (const Member& member : members) by_host[member.loaded->host].push_back(&*member.loaded);
  std::vector<MemoryFacts> hosts;
  for (const auto& [first_rank, ranks] : by_host) {
    MemoryFacts& host = hosts.emplace_back(MemoryFacts{.parts = ranks.front()->shares, .copies = 0});
    std::map<size_t, double> copies_by_pool;
    for (const control::Loaded* rank : ranks) {
      host.available_bytes = std::max(host.available_bytes, rank->available_bytes);
      host.weight_bytes += rank->weight_bytes - rank->borrowed_bytes;
      for (size_t index = 0; const PoolLayout& pool : make_layout(rank->shares, {.block_size = block_size}).pools) {
        double& copies = copies_by_pool[index++];
        copies += static_cast<double>(pool.own_page_bytes) / static_cast<double>(pool.page_bytes);
        host.copies = std::max(host.copies, copies);
      }
    }
  }
  std::erase_if(hosts, [](const MemoryFacts& host) { return host.copies == 0; });
  return hosts;
}

std::vector<control::Start> starts_of(const ServeSettings& settings) {
  const Range local = settings.parallel.local_ranks;
  std::vector<control::Start> starts(settings.parallel.topology.ranks(),
                                     {settings.engine.geometry, settings.engine.staging_geometry()});
  for (control::Start& start : starts) start.overlap = settings.engine.overlap;
  for (int rank = 0; rank < count_of(starts) && settings.transfer; ++rank) {
    UcxTransportOptions& transport = starts[rank].transport.emplace(settings.transfer->transport);
    transport.port = 0;
    transport.device_memory = moves_kv_directly(settings);
    if (rank < local.begin || rank >= local.end) transport.host.clear();
    starts[rank].idle_link_duration = settings.transfer->options.idle_link_duration;
  }
  return starts;
}

// Each of several data-parallel ranks has a side channel and a trace file of its own.
ReplicaSetup setup_of_replica(int replica, const ServeSettings& settings, Metrics& metrics) {
  ReplicaSetup setup{.options = settings.engine, .observer = &metrics.rank(replica)};
  if (std::filesystem::path trace = setup.options.trace_file; !trace.empty()) {
    setup.options.trace_file = trace.replace_extension(fmt::format("dp{}{}", replica, trace.extension().string()));
  }
  if (std::optional<TransferOptions>& transfer = setup.options.transfer) {
    transfer->engine_id += fmt::format("_dp{}", replica);
    transfer->incarnation = random_hex(transfer->incarnation.size());
    UcxTransportOptions transport = settings.transfer->transport;
    transport.port = 0;
    setup.transport = make_ucx_transport(transport);
  }
  return setup;
}

}  // namespace

int run_headless(const Flags& flags, ServeSettings settings) {
  check_devices(flags, settings);
  open_weight_store(settings);
  Flags without_text = flags;
  without_text.set("skip-tokenizer-init", "true");
  const ModelFiles files = find_model_files(without_text);
  check_draft_model(without_text, settings, files, {});
  fit_ranks_to_model(flags, files, settings);
  const ParallelSettings& parallel = settings.parallel;
  const std::unique_ptr<LocalWorkers> workers = start_local_workers(flags, files, settings, parallel.head);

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
  control::Terms terms{{"the release", fmt::format("{} (control protocol {})", version(), control::kProtocolVersion)},
                       {"--tensor-parallel-size", std::to_string(topology.tensor)},
                       {"--pipeline-parallel-size", std::to_string(topology.stages)},
                       {"--data-parallel-size", std::to_string(topology.replicas)},
                       {"--enable-expert-parallel", topology.spreads_experts ? "on" : "off"},
                       {"--device", settings.gpu ? "cuda" : "cpu"},
                       {"--dtype", std::string(name_of(settings.backend.dtype))},
                       {"--quantization", std::string(name_of(settings.backend.quantization))},
                       {"--kv-cache-dtype", settings.backend.float8_cache ? "fp8" : "auto"},
                       {"--cpu-offload-gb", flags.given("cpu-offload-gb") ? flags.text("cpu-offload-gb") : "not given"},
                       {"--speculative-config", describe_drafting(settings.speculation)},
                       {"--block-size", flags.text("block-size")}};
  // The head decides these, so another host may leave them out but not contradict it.
  const auto add = [&](const std::string& name, const std::string& value) {
    if (flags.given(name) || !settings.parallel.headless) terms.emplace_back("--" + name, value);
  };
  add("max-model-len", flags.given("max-model-len") ? flags.text("max-model-len") : "not given");
  add("max-num-seqs", flags.text("max-num-seqs"));
  add("enable-prefix-caching", flags.text("enable-prefix-caching"));
  // A GPU's rank sets memory aside for a step before it hears from the head, so it must know the step's size itself.
  const std::string step_tokens = std::to_string(settings.engine.max_batched_tokens);
  if (settings.gpu) {
    terms.emplace_back("--max-num-batched-tokens", step_tokens);
  } else {
    add("max-num-batched-tokens", step_tokens);
  }
  return terms;
}

LoadedRanks load_ranks(const Flags& flags, const ModelFiles& files, ServeSettings& settings) {
  fit_ranks_to_model(flags, files, settings);
  const ParallelSettings& parallel = settings.parallel;
  Rendezvous rendezvous({.endpoint = endpoint_for_workers(parallel),
                         .port_setting = parallel.port_setting,
                         .topology = parallel.topology,
                         .terms = group_terms(flags, settings),
                         .patience = parallel.patience,
                         .secret = parallel.secret});
  LoadedRanks ranks{start_local_workers(flags, files, settings, rendezvous.endpoint())};
  const Time start = Clock::now();
  ranks.members = rendezvous.gather([&] {
    if (const auto ended = ranks.workers->find_ended()) {
      fail(ErrorKind::kUnavailable, "{} {} during start-up", parallel.topology.describe(ended->rank),
           ended->status.to_string());
    }
  });
  const control::Loaded& first = *ranks.members.front().loaded;
  settings.tower_identity = first.tower_identity;
  log_info("Loaded {} ({}) on {} ranks in {:.1f} s", flags.text("model"), files.summary.architecture,
           ranks.members.size(), to_seconds(Clock::now() - start));
  log_info("Kernels: {}, {}, weights of rank 0: {}", first.arithmetic, describe_precision(settings.backend),
           format_bytes(first.weight_bytes));
  const int64_t for_adapters = load_adapters(flags, first.adaptable_modules, settings);
  for (Member& member : ranks.members) member.loaded->weight_bytes += for_adapters;
  settle_cache(flags, memory_of_hosts(ranks.members, settings.cache.block_size), first.identity, first.arithmetic,
               settings);
  return ranks;
}

std::unique_ptr<Engine> start_ranks(std::vector<Member> members, const ServeSettings& settings, Metrics& metrics,
                                    std::unique_ptr<Transport> side_channel) {
  const Topology& topology = settings.parallel.topology;
  const auto start = [&](std::vector<ReplicaSetup> replicas) {
    return start_sharded_engines(topology, std::move(members), starts_of(settings), std::move(replicas),
                                 settings.parallel.patience);
  };
  std::vector<ReplicaSetup> replicas;
  replicas.reserve(topology.replicas);
  if (topology.replicas == 1) {
    replicas.push_back({settings.engine, &metrics.rank(0), std::move(side_channel)});
    return std::move(start(std::move(replicas)).front());
  }
  for (int replica = 0; replica < topology.replicas; ++replica) {
    replicas.push_back(setup_of_replica(replica, settings, metrics));
  }
  return balance(start(std::move(replicas)),
                 {.block_size = settings.cache.block_size,
                  .prefix_caching = settings.engine.prefix_caching,
                  .transfer = settings.engine.transfer,
                  .push = settings.transfer && settings.transfer->mode == TransferMode::kPush},
                 std::move(side_channel));
}

}  // namespace estafet
