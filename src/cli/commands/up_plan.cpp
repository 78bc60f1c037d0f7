#include "cli/commands/up_plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands/gpu_dealing.h"
#include "cli/front/front_flags.h"
#include "cli/front/router_flags.h"
#include "cli/front/telemetry_flags.h"
#include "cli/settings/connectors.h"
#include "cli/settings/device_settings.h"
#include "cli/settings/event_config.h"
#include "cli/settings/serve_flags.h"
#include "cli/settings/serve_settings.h"
#include "cli/stack/weight_sharing.h"

namespace estafet {
namespace {

constexpr const char* kSideChannelPortVariable = "VLLM_NIXL_SIDE_CHANNEL_PORT";
// Each instance has a cache of its own, so together they get more than one server would.
constexpr double kDefaultShareOfAll = 0.8;

// Where the part `index` of `total` things begins. Earlier parts get what does not divide.
int part_start(int total, int parts, int index) { return ceil_div(total * index, parts); }

// Under a CPU quota there are fewer threads than CPUs, and the CPUs are dealt out in proportion to the threads.
// With too few to go round nothing is pinned: the system shares them better than a fixed pairing would.
void divide_cores(const Machine& machine, int index, int count, int ranks, Flags& serve, ChildOptions& command) {
  const int first = part_start(machine.threads, count, index);
  const int last = part_start(machine.threads, count, index + 1);
  const bool enough = machine.threads / count >= std::max(serve.integer("threads"), 1) * ranks;
  if (serve.integer("threads") == 0) serve.set("threads", std::to_string(std::max((last - first) / ranks, 1)));
  if (!enough) return;
  const int cpus = count_of(machine.cpus);
  command.cpus.assign(machine.cpus.begin() + part_start(cpus, machine.threads, first),
                      machine.cpus.begin() + part_start(cpus, machine.threads, last));
}

void divide_memory(const CacheSettings& cache, int count, Flags& serve) {
  if (cache.pages || cache.bytes || count == 1) return;
  const double share = cache.share_given ? cache.share : kDefaultShareOfAll;
  serve.set("gpu-memory-utilization", fmt::format("{}", share / count));
}

void give_gpus(const GpuShare& share, const CacheSettings& cache, Flags& serve, ChildOptions& command) {
  command.environment[kVisibleGpusVariable] = fmt::to_string(fmt::join(share.gpus, ","));
  if (cache.pages || cache.bytes || share.sharers == 1) return;
  serve.set("gpu-memory-utilization", fmt::format("{}", cache.share / share.sharers));
}

// Instances on GPUs divide those, and the others divide the cores and the host's memory.
void divide_machine(const Machine& machine, std::vector<Flags>& serves, std::vector<PlannedInstance>& instances) {
  const auto on_gpus = static_cast<int>(std::ranges::count_if(serves, uses_gpu));
  const int on_cpus = count_of(serves) - on_gpus;
  if (on_gpus > 0 && machine.gpus.empty()) {
    fail(ErrorKind::kUnavailable, "the device cuda is asked for, but no GPU is visible");
  }
  int next_on_gpu = 0;
  int next_on_cpu = 0;
  for (int index = 0; index < count_of(serves); ++index) {
    Flags& serve = serves[index];
    ChildOptions& command = instances[index].command;
    const ServeSettings settings = read_serve_settings(serve);
    const Topology& topology = settings.parallel.topology;
    if (uses_gpu(serve)) {
      give_gpus(deal_gpus(machine.gpus, on_gpus, topology.ranks())[next_on_gpu++], settings.cache, serve, command);
    } else {
      divide_cores(machine, next_on_cpu++, on_cpus, topology.ranks(), serve, command);
      divide_memory(settings.cache, on_cpus, serve);
    }
  }
}

// Instances on the same NUMA nodes use one copy of the weights, and each counts an equal part of it.
void divide_weights(const Machine& machine, const std::vector<Flags>& serves, std::vector<PlannedInstance>& instances) {
  std::map<std::set<int>, std::vector<ChildOptions*>> by_nodes;
  for (int index = 0; index < count_of(serves); ++index) {
    if (uses_gpu(serves[index])) continue;
    ChildOptions& command = instances[index].command;
    std::set<int> nodes;
    for (const int cpu : command.cpus) {
      if (machine.numa_nodes.contains(cpu)) nodes.insert(machine.numa_nodes.at(cpu));
    }
    by_nodes[nodes].push_back(&command);
  }
  for (const auto& [nodes, sharers] : by_nodes) {
    for (ChildOptions* command : sharers) command->environment[kWeightSharersVariable] = std::to_string(sharers.size());
  }
}

std::string device_flag_of(router::Role role) { return fmt::format("{}-device", name_of(role)); }

Flag role_device_flag(router::Role role) {
  return {.name = device_flag_of(role),
          .help = fmt::format("What runs the model on {} instances (default: --device)", name_of(role)),
          .choices = device_flag().choices};
}

// Each role's flag gets its device. --device becomes the GPU if any instance has one, since that refuses more models
// and settings, and these are checked once, before anything starts.
void settle_devices(Flags& flags) {
  if (!flags.given("prefill-device") && !flags.given("decode-device")) return;
  for (const char* name : {"prefill-device", "decode-device"}) {
    if (!flags.given(name)) flags.set(name, flags.text("device"));
  }
  flags.set("device", flags.text("prefill-device"));
  if (flags.integer("prefill") == 0 || !uses_gpu(flags)) flags.set("device", flags.text("decode-device"));
}

void set_transfer_config(const PlannedInstance& instance, Flags& serve) {
  Json whole = serve.json("kv-transfer-config");
  Json& config = transfer_connector_in(whole);
  config["kv_role"] = instance.role == router::Role::kPrefill ? "kv_producer" : "kv_consumer";
  if (config.contains("engine_id") && config["engine_id"].is_string()) {
    config["engine_id"] = config["engine_id"].get<std::string>() + "-" + instance.name;
  }
  // Any user of the machine can read a command line.
  if (const auto extra = config.find("kv_connector_extra_config"); extra != config.end() && extra->is_object()) {
    extra->erase("shared_secret");
  }
  serve.set("kv-transfer-config", dump_json(whole));
}

// The router does all else that front_flags() ask for.
void pass_front_settings(const Flags& flags, ChildOptions& command) {
  command.environment["VLLM_API_KEY"] = instance_key(flags);
  if (flags.on("disable-log-stats")) command.args.emplace_back("--disable-log-stats");
}

}  // namespace

FlagTable up_flags() {
  using enum FlagKind;
  const FlagTable own = {
      {"prefill", kInteger, "1", "The number of prefill instances", 0, 256},
      {"decode", kInteger, "1", "The number of decode instances", 1, 256},
      role_device_flag(router::Role::kPrefill),
      role_device_flag(router::Role::kDecode),
      {"threads", kInteger, "", "Compute threads of each rank (default: its part of the cores)", 0, 1024},
      {"gpu-memory-utilization", kNumber, "",
       "The share of the host's memory, or a GPU's, for all instances on it (default: 0.8, or as `serve` on a GPU)", 0,
       1},
  };
  return combine(combine(own, router_flags()), serve_flags());
}

std::string instance_key(const Flags& flags) {
  const std::vector<std::string> keys = read_api_keys(flags);
  return keys.empty() ? "" : keys.front();
}

void settle_up_flags(Flags& flags) {
  if (flags.given("prefill-device") && flags.integer("prefill") == 0) {
    log_warning("--prefill-device has no effect: --prefill is 0");
  }
  settle_devices(flags);
  Json whole = flags.json("kv-transfer-config");
  Json& config = transfer_connector_in(whole);
  Json& connector = config["kv_connector"];
  const bool asks_for_push = flags.text("kv-transfer-mode") == "push";
  if (connector.is_null()) connector = asks_for_push ? "NixlPushConnector" : "NixlConnector";
  const std::string connector_name = dump_json(connector);
  config["kv_role"] = "kv_both";
  flags.set("kv-transfer-config", dump_json(whole));
  const ServeSettings settings = read_serve_settings(flags);
  if (settings.parallel.spans_hosts()) {
    fail(ErrorKind::kInvalid,
         "`estafet up` runs every rank on this machine; for several hosts, start `estafet serve` on each");
  }
  const bool pushes = settings.transfer->mode == TransferMode::kPush;
  if (flags.given("kv-transfer-mode") && pushes != asks_for_push) {
    fail(ErrorKind::kInvalid, "--kv-transfer-mode {} does not go with the kv_connector {}; leave out one of them",
         flags.text("kv-transfer-mode"), connector_name);
  }
  flags.set("kv-transfer-mode", pushes ? "push" : "pull");
}

std::vector<PlannedInstance> plan_instances(const Flags& flags, const Machine& machine) {
  const ServeSettings settings = read_serve_settings(flags);
  const std::string& given_secret = settings.transfer->transport.secret;
  const std::string secret = given_secret.empty() ? random_hex(64) : given_secret;
  const int first_side_channel_port = settings.transfer->transport.port;
  const int prefills = flags.integer("prefill");
  const int count = prefills + flags.integer("decode");

  std::vector<PlannedInstance> instances(count);
  std::vector<Flags> serves(count, flags);
  for (int index = 0; index < count; ++index) {
    PlannedInstance& instance = instances[index];
    instance.role = index < prefills ? router::Role::kPrefill : router::Role::kDecode;
    instance.name = fmt::format("{}-{}", name_of(instance.role), index < prefills ? index : index - prefills);
    instance.command.environment[kSecretVariable] = secret;
    if (first_side_channel_port != 0) {
      instance.command.environment[kSideChannelPortVariable] = std::to_string(first_side_channel_port + index);
    }

    Flags& serve = serves[index];
    if (const std::string name = device_flag_of(instance.role); flags.given(name)) {
      serve.set("device", flags.text(name));
    }
    shift_event_ports(serve, index * settings.parallel.topology.replicas);
    serve.erase("host");
    serve.erase("port");
    // With one seed, two instances would give the same samples to different requests.
    if (flags.given("seed")) serve.set("seed", std::to_string(mix64(flags.size("seed") + index + 1) >> 11U));
    if (std::filesystem::path trace = flags.text("trace-file"); !trace.empty()) {
      serve.set("trace-file", trace.replace_extension(instance.name + trace.extension().string()).string());
    }
    set_transfer_config(instance, serve);
  }
  divide_machine(machine, serves, instances);
  divide_weights(machine, serves, instances);
  for (int index = 0; index < count; ++index) {
    ChildOptions& command = instances[index].command;
    command.args = serves[index].to_arguments(serve_flags());
    command.args.insert(command.args.begin(), "serve");
    pass_front_settings(flags, command);
    pass_telemetry_flags(flags, instances[index].name, command);
  }
  return instances;
}

}  // namespace estafet
