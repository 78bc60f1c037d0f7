#include "cli/stack/sharded_stack.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "cli/stack/adapter_loading.h"
#include "cli/stack/device.h"
#include "cli/stack/local_ranks.h"
#include "cli/stack/model_loading.h"
#include "cluster/sharded_engine.h"
#include "net/route.h"
#include "replicas/balancer.h"

namespace estafet {
namespace {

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

// One of several, which has a side channel and a trace of its own.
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
