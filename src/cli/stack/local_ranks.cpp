#include "cli/stack/local_ranks.h"

#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "cli/settings/serve_flags.h"
#include "cli/stack/device.h"
#include "cli/stack/drafter_loading.h"
#include "cli/stack/model_loading.h"
#include "cli/stack/weight_placement.h"
#include "cli/stack/weight_sharing.h"

namespace estafet {
namespace {

// A head's method is left out, since only the first host may know yet that its model is one.
std::string describe_drafting(const std::optional<SpeculativeConfig>& config) {
  if (!config) return "none";
  return config->model.empty() ? std::string(config->method_name()) : "a model";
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
  if (settings.parallel.local_ranks.empty()) return;
  check_model_fits(flags, files, settings, choose_expert_placement(flags, files, settings));
}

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

}  // namespace estafet
