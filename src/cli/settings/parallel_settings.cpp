#include "cli/settings/parallel_settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "cli/flags/environment.h"
#include "model/registry.h"

namespace estafet {
namespace {

constexpr int kMaxRanks = 1024;
// The search for sizes that would work ends here.
constexpr int kLargestSuggestedSize = 64;

void place_by_node(const Flags& flags, ParallelSettings& settings, std::vector<std::string>& notices) {
  const int ranks = settings.topology.ranks();
  const int nodes = flags.integer("nnodes");
  const int node = flags.integer("node-rank");
  if (ranks % nodes != 0) {
    std::vector<int> divisors;
    for (int count = 1; count <= ranks; ++count) {
      if (ranks % count == 0) divisors.push_back(count);
    }
    fail(ErrorKind::kInvalid, "--nnodes {} does not divide the {} ranks of -dp x -pp x -tp; the sizes that work are {}",
         nodes, ranks, fmt::join(divisors, ", "));
  }
  settings.local_ranks = Place{node, nodes}.share_of(ranks);
  if (node == 0 && settings.headless) {
    fail(ErrorKind::kInvalid, "--node-rank 0 is the head, so it cannot be --headless");
  }
  settings.headless = node > 0;
  settings.head = {flags.text("master-addr"), flags.integer("master-port")};
  settings.port_setting = "--master-port";
  flags.note_ignored(
      {"data-parallel-size-local", "data-parallel-start-rank", "data-parallel-rank", "data-parallel-address",
       "data-parallel-rpc-port", "data-parallel-hybrid-lb", "data-parallel-external-lb"},
      "--nnodes, --node-rank, --master-addr and --master-port place the ranks", notices);
}

void place_by_replica(const Flags& flags, ParallelSettings& settings, std::vector<std::string>& notices) {
  const int replicas = settings.topology.replicas;
  const bool external = flags.given("data-parallel-rank") || flags.on("data-parallel-external-lb");
  const int first =
      flags.integer(flags.given("data-parallel-rank") ? "data-parallel-rank" : "data-parallel-start-rank");
  int count = external ? 1 : replicas - first;
  if (flags.given("data-parallel-size-local")) count = flags.integer("data-parallel-size-local");
  if (first >= replicas || first + count > replicas) {
    fail(ErrorKind::kInvalid,
         "this host would run data-parallel ranks {} to {}, but --data-parallel-size is {}: lower "
         "--data-parallel-start-rank or --data-parallel-size-local",
         first, std::max(first, first + count - 1), replicas);
  }
  // As in vLLM, a host that starts at a later rank and is not headless serves its own ranks.
  const bool serves_own = !settings.headless && (external || flags.on("data-parallel-hybrid-lb") || first > 0);
  if (count == 0 && (settings.headless || serves_own)) {
    fail(ErrorKind::kInvalid, "--data-parallel-size-local is 0, so this host would run nothing");
  }
  if (serves_own && count < replicas) {
    notices.push_back(
        fmt::format("This host has an endpoint of its own, so it serves alone: its {} of the {} data-parallel ranks "
                    "are numbered from 0, and hold every expert. Use --headless to join a head",
                    count, replicas));
    settings.topology.replicas = count;
  }
  settings.local_ranks = settings.topology.ranks_of(serves_own ? Range{0, count} : Range{first, first + count});
  settings.head = {flags.text("data-parallel-address"), flags.integer("data-parallel-rpc-port")};
  settings.port_setting = "--data-parallel-rpc-port";
  flags.note_ignored({"master-addr", "master-port"}, "--nnodes is 1", notices);
  if (!settings.spans_hosts()) flags.note_ignored({"data-parallel-rpc-port"}, "no other host joins", notices);
}

std::optional<std::string> objection_to(const Topology& topology, const ModelConfig& config) {
  try {
    check_model_config(config, topology.sharding_of(0));
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

// Tries `size` of `topology`, with the rest of it as it is.
void check_size(Topology topology, int Topology::* size, std::string_view flag, const ModelConfig& config) {
  const int asked = topology.*size;
  const std::optional<std::string> objection = asked > 1 ? objection_to(topology, config) : std::nullopt;
  if (!objection) return;
  std::vector<int> working;
  for (topology.*size = 1; topology.*size <= kLargestSuggestedSize; ++(topology.*size)) {
    if (!objection_to(topology, config)) working.push_back(topology.*size);
  }
  fail(ErrorKind::kInvalid, "{} {} does not fit this model: {}. The sizes that work are {}", flag, asked, *objection,
       fmt::join(working, ", "));
}

}  // namespace

FlagTable parallel_flags() {
  using enum FlagKind;
  const auto size = [](const char* name, const char* short_name, const char* help) {
    return Flag{name, kInteger, "1", help, 1, kMaxRanks, {}, short_name};
  };
  const auto count = [](const char* name, const char* short_name, const char* help) {
    return Flag{name, kInteger, "", help, 0, kMaxRanks, {}, short_name};
  };
  return {
      size("tensor-parallel-size", "tp", "Ranks that divide each layer"),
      size("pipeline-parallel-size", "pp", "Ranks that divide the layers"),
      size("nnodes", "n", "Hosts that divide the ranks evenly"),
      count("node-rank", "r", "This host's place among them; 0 is the head, which serves HTTP"),
      {"master-addr", kText, "127.0.0.1", "The head's address, with --nnodes"},
      {"master-port", kInteger, "29501", "Where the head waits for the other hosts, with --nnodes", 1, kHighestPort},
      size("data-parallel-size", "dp", "Copies of the model, each with its own requests and cache"),
      count("data-parallel-size-local", "dpl", "How many of them this host runs (default: all that are left)"),
      count("data-parallel-start-rank", "dpr", "The first of them that this host runs"),
      count("data-parallel-rank", "dpn", "Serves this one of them alone, behind your own balancer"),
      {.name = "data-parallel-address",
       .default_value = "127.0.0.1",
       .help = "The head's address",
       .short_name = "dpa"},
      {.name = "data-parallel-rpc-port",
       .kind = kInteger,
       .default_value = "29550",
       .help = "Where the head waits for the other hosts",
       .minimum = 1,
       .maximum = kHighestPort,
       .short_name = "dpp"},
      {.name = "data-parallel-hybrid-lb",
       .kind = kSwitch,
       .help = "Serves this host's ranks alone",
       .short_name = "dph"},
      {.name = "data-parallel-external-lb", .kind = kSwitch, .help = "Serves one rank alone", .short_name = "dpe"},
      {"headless", kSwitch, "", "Runs this host's ranks for a head, and serves no HTTP"},
      {.name = "enable-expert-parallel",
       .kind = kSwitch,
       .help = "Spreads whole experts over the -dp x -tp ranks, which then step together",
       .short_name = "ep"},
      {"all2all-backend", kText, "allgather_reducescatter",
       "How tokens reach their experts; there is only the default"},
      {"distributed-timeout-seconds", kNumber, "300", "How long the head and the other hosts wait for each other", 0.1,
       1e6},
  };
}

ParallelSettings read_parallel_settings(const Flags& flags, std::vector<std::string>& notices) {
  ParallelSettings settings{.topology = {.tensor = flags.integer("tensor-parallel-size"),
                                         .stages = flags.integer("pipeline-parallel-size"),
                                         .replicas = flags.integer("data-parallel-size"),
                                         .spreads_experts = flags.on("enable-expert-parallel")},
                            .headless = flags.on("headless"),
                            .patience = from_seconds(flags.number("distributed-timeout-seconds"))};
  if (settings.topology.ranks() > kMaxRanks) {
    fail(ErrorKind::kTooLarge, "-dp x -pp x -tp is {} ranks, and a server has at most {}", settings.topology.ranks(),
         kMaxRanks);
  }
  if (flags.integer("node-rank") >= flags.integer("nnodes")) {
    fail(ErrorKind::kInvalid, "--node-rank {} must be below --nnodes, which is {}", flags.integer("node-rank"),
         flags.integer("nnodes"));
  }
  flags.integer("nnodes") > 1 ? place_by_node(flags, settings, notices) : place_by_replica(flags, settings, notices);

  const auto vllm_timeout = environment_positive("VLLM_ENGINE_READY_TIMEOUT_S");
  if (vllm_timeout && !flags.given("distributed-timeout-seconds")) {
    settings.patience = from_seconds(std::min(*vllm_timeout, 1e6));
  }
  if (settings.topology.spreads_experts && settings.topology.replicas * settings.topology.tensor == 1) {
    notices.emplace_back("--enable-expert-parallel has no effect: -dp x -tp is 1");
    settings.topology.spreads_experts = false;
  }
  if (!settings.has_workers()) flags.note_ignored({"distributed-timeout-seconds"}, "there is one rank", notices);
  if (!settings.topology.spreads_experts) {
    flags.note_ignored({"all2all-backend"}, "experts are not spread over ranks", notices);
  } else if (flags.text("all2all-backend") != "allgather_reducescatter") {
    flags.note_ignored({"all2all-backend"}, "only allgather_reducescatter exists", notices);
  }
  return settings;
}

void require_head(const ParallelSettings& parallel, std::string_view command) {
  if (!parallel.headless) return;
  fail(ErrorKind::kInvalid,
       "`estafet {}` cannot be --headless or have a --node-rank above 0; use `estafet serve` there", command);
}

void check_topology(const Topology& topology, const ModelConfig& config) {
  check_size({.stages = topology.stages}, &Topology::stages, "--pipeline-parallel-size", config);
  check_size({.tensor = topology.tensor, .spreads_experts = topology.spreads_experts}, &Topology::tensor,
             "--tensor-parallel-size", config);
  check_size(topology, &Topology::replicas, "--enable-expert-parallel with --data-parallel-size", config);
}

}  // namespace estafet
