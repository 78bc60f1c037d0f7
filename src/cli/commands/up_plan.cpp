#include "cli/commands/up_plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/types.h"
#include "cli/flags/environment.h"
#include "cli/front/front_flags.h"
#include "cli/settings/connectors.h"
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

// An instance, while its command is worked out.
struct InstanceDraft {
  PlannedInstance plan;
  Flags serve;
  ServeSettings settings;
  bool has_own_share = false;
  std::vector<std::string> memories;  // its GPUs, or one empty name for the host
};

// Instances on GPUs divide those, and the others divide the cores.
void divide_processors(const Machine& machine, std::vector<InstanceDraft>& drafts) {
  std::vector<int> gpu_ranks;
  for (const InstanceDraft& draft : drafts) {
    if (draft.settings.gpu) gpu_ranks.push_back(draft.settings.parallel.topology.ranks());
  }
  if (!gpu_ranks.empty() && machine.gpus.empty()) {
    fail(ErrorKind::kUnavailable, "the device cuda is asked for, but no GPU is visible");
  }
  const auto dealt = gpu_ranks.empty() ? std::vector<std::vector<std::string>>() : deal_gpus(machine.gpus, gpu_ranks);
  int next_on_gpu = 0;
  int next_on_cpu = 0;
  for (InstanceDraft& draft : drafts) {
    ChildOptions& command = draft.plan.command;
    if (draft.settings.gpu) {
      draft.memories = dealt[next_on_gpu++];
      command.environment[kVisibleGpusVariable] = fmt::to_string(fmt::join(draft.memories, ","));
    } else {
      draft.memories = {""};
      divide_cores(machine, next_on_cpu++, count_of(drafts) - count_of(dealt), draft.settings.parallel.topology.ranks(),
                   draft.serve, command);
    }
  }
}

// A model's own share goes to its instances, and what such shares leave goes to the others. Empty if it is alone there.
std::optional<double> share_of_memory(const InstanceDraft& draft, const std::string& memory,
                                      const std::vector<InstanceDraft>& drafts) {
  std::map<int, double> claims;  // by model
  int users = 0;
  int sharers = 0;
  for (const InstanceDraft& other : drafts) {
    if (std::ranges::count(other.memories, memory) == 0) continue;
    ++users;
    if (other.has_own_share) claims[other.plan.model] = other.settings.cache.share;
    if (draft.has_own_share ? other.plan.model == draft.plan.model : !other.has_own_share) ++sharers;
  }
  if (users == 1) return std::nullopt;
  const CacheSettings& cache = draft.settings.cache;
  double claimed = 0;
  for (const auto& [model, share] : claims) claimed += share;
  const double all = cache.share_given || cache.on_gpu ? cache.share : kDefaultShareOfAll;
  if (draft.has_own_share ? claimed > 1 + 1e-9 : claimed >= all && !claims.empty()) {
    fail(ErrorKind::kInvalid,
         "the models' own values of `gpu-memory-utilization` add up to {:g}, which leaves no room for {}", claimed,
         draft.plan.name);
  }
  return (draft.has_own_share ? cache.share : all - claimed) / sharers;
}

void divide_memory(std::vector<InstanceDraft>& drafts) {
  for (InstanceDraft& draft : drafts) {
    if (draft.settings.cache.pages || draft.settings.cache.bytes) continue;
    std::optional<double> least;
    for (const std::string& memory : draft.memories) {
      if (const auto share = share_of_memory(draft, memory, drafts)) least = std::min(*share, least.value_or(1));
    }
    if (least) draft.serve.set("gpu-memory-utilization", fmt::format("{}", *least));
  }
}

// A model's instances on the same NUMA nodes use one copy of its weights, and each counts an equal part of it.
void divide_weights(const Machine& machine, std::vector<InstanceDraft>& drafts) {
  std::map<std::pair<int, std::set<int>>, std::vector<ChildOptions*>> by_copy;
  for (InstanceDraft& draft : drafts) {
    if (draft.settings.gpu) continue;
    std::set<int> nodes;
    for (const int cpu : draft.plan.command.cpus) {
      if (machine.numa_nodes.contains(cpu)) nodes.insert(machine.numa_nodes.at(cpu));
    }
    by_copy[{draft.plan.model, nodes}].push_back(&draft.plan.command);
  }
  for (const auto& [copy, sharers] : by_copy) {
    for (ChildOptions* command : sharers) command->environment[kWeightSharersVariable] = std::to_string(sharers.size());
  }
}

// A model's instances, each with its name, role and device.
void add_drafts(const UpModel& model, int place, bool is_only_model, std::vector<InstanceDraft>& drafts) {
  const Flags& flags = model.flags;
  const auto add = [&](router::Role role, const std::string& word, int count) {
    for (int index = 0; index < count; ++index) {
      const std::string name = fmt::format("{}-{}", word, index);
      Flags serve = flags;
      if (role != router::Role::kAny && flags.given(word + "-device")) {
        serve.set("device", flags.text(word + "-device"));
      }
      if (flags.given("gpu-instances")) serve.set("device", index < flags.integer("gpu-instances") ? "cuda" : "cpu");
      ServeSettings settings = read_serve_settings(serve);
      drafts.push_back({{is_only_model ? name : fmt::format("m{}-{}", place + 1, name), place, role},
                        std::move(serve),
                        std::move(settings),
                        model.has_own_share});
    }
  };
  if (flags.given("instances")) return add(router::Role::kAny, "instance", flags.integer("instances"));
  for (const router::Role role : {router::Role::kPrefill, router::Role::kDecode}) {
    add(role, name_of(role), flags.integer(name_of(role)));
  }
}

void set_transfer_config(const PlannedInstance& instance, Flags& serve) {
  Json whole = serve.json("kv-transfer-config");
  Json& config = transfer_connector_in(whole);
  if (instance.role != router::Role::kAny) {
    config["kv_role"] = instance.role == router::Role::kPrefill ? "kv_producer" : "kv_consumer";
  }
  if (config.contains("engine_id") && config["engine_id"].is_string()) {
    config["engine_id"] = config["engine_id"].get<std::string>() + "-" + instance.name;
  }
  // Any user of the machine can read a command line.
  if (const auto extra = config.find("kv_connector_extra_config"); extra != config.end() && extra->is_object()) {
    extra->erase("shared_secret");
  }
  serve.set("kv-transfer-config", dump_json(whole));
}

// The router does all else that front_flags() ask for, and it logs the line that ends each request.
void pass_front_settings(const Flags& flags, const std::string& instance_name, ChildOptions& command) {
  command.environment["VLLM_API_KEY"] = instance_key(flags);
  if (flags.on("disable-log-stats")) command.args.emplace_back("--disable-log-stats");
  command.args.emplace_back("--disable-uvicorn-access-log");
  const std::string endpoint = flags.text("otlp-traces-endpoint");
  if (endpoint.empty()) return;
  command.args.push_back("--otlp-traces-endpoint=" + endpoint);
  constexpr const char* kVariable = "OTEL_RESOURCE_ATTRIBUTES";
  const std::optional<std::string> given = environment_text(kVariable);
  command.environment[kVariable] = fmt::format("{}service.instance.id={}", given ? *given + "," : "", instance_name);
}

}  // namespace

// CUDA stops at the first name that it does not know, so those that it has found come first.
std::vector<std::string> name_gpus(const std::optional<std::string>& visible, int count) {
  std::vector<std::string> names(count);
  std::istringstream listed(visible.value_or(""));
  for (int index = 0; index < count; ++index) {
    if (!std::getline(listed >> std::ws, names[index], ',')) names[index] = std::to_string(index);
  }
  return names;
}

std::vector<std::vector<std::string>> deal_gpus(const std::vector<std::string>& gpus, const std::vector<int>& ranks) {
  ESTAFET_CHECK(!gpus.empty());
  std::vector<std::vector<std::string>> dealt;
  size_t next = 0;
  for (const int wanted : ranks) {
    std::vector<std::string>& own = dealt.emplace_back(std::min(wanted, count_of(gpus)));
    for (std::string& gpu : own) gpu = gpus[next++ % gpus.size()];
  }
  return dealt;
}

std::string instance_key(const Flags& flags) {
  const std::vector<std::string> keys = read_api_keys(flags);
  return keys.empty() ? "" : keys.front();
}

std::vector<PlannedInstance> plan_instances(std::span<const UpModel> models, const Machine& machine) {
  std::vector<InstanceDraft> drafts;
  for (int place = 0; place < count_of(models); ++place) add_drafts(models[place], place, models.size() == 1, drafts);
  const std::string spare_secret = random_hex(64);
  int event_ports = 0;
  for (int index = 0; index < count_of(drafts); ++index) {
    PlannedInstance& instance = drafts[index].plan;
    Flags& serve = drafts[index].serve;
    const ServeSettings& settings = drafts[index].settings;
    instance.may_overlap = !settings.gpu && !settings.events && !serve.given("trace-file");
    if (settings.transfer) {
      const auto& transport = settings.transfer->transport;
      instance.command.environment[kSecretVariable] = transport.secret.empty() ? spare_secret : transport.secret;
      if (transport.port != 0) {
        instance.command.environment[kSideChannelPortVariable] = std::to_string(transport.port + index);
        instance.may_overlap = false;
      }
      set_transfer_config(instance, serve);
    }
    shift_event_ports(serve, event_ports);
    event_ports += settings.parallel.topology.replicas;
    serve.erase("host");
    serve.erase("port");
    // With one seed, two instances would give the same samples to different requests.
    if (serve.given("seed")) serve.set("seed", std::to_string(mix64(serve.size("seed") + index + 1) >> 11U));
    if (std::filesystem::path trace = serve.text("trace-file"); !trace.empty()) {
      serve.set("trace-file", trace.replace_extension(instance.name + trace.extension().string()).string());
    }
  }
  divide_processors(machine, drafts);
  divide_memory(drafts);
  divide_weights(machine, drafts);
  std::vector<PlannedInstance> instances;
  for (InstanceDraft& draft : drafts) {
    PlannedInstance& instance = instances.emplace_back(std::move(draft.plan));
    const UpModel& model = models[instance.model];
    const Flags& flags = model.flags;
    ChildOptions& command = instance.command;
    if (model.is_pooling) {
      // It warns that these have no effect, so it gets only the user's. An entry's own share has had its effect here.
      if (!model.names_connector) draft.serve.erase("kv-transfer-config");
      if (model.has_own_share || !flags.given("gpu-memory-utilization")) draft.serve.erase("gpu-memory-utilization");
    }
    command.args = draft.serve.to_arguments(serve_flags());
    command.args.insert(command.args.begin(), "serve");
    pass_front_settings(flags, instance.name, command);
  }
  return instances;
}

}  // namespace estafet
