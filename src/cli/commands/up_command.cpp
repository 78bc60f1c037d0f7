#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <optional>

#include "backend/cpu/cpu_backend.h"
#include "cli/commands/commands.h"
#include "cli/commands/supervisor.h"
#include "cli/commands/up_plan.h"
#include "cli/flags/environment.h"
#include "cli/front/router_service.h"
#include "cli/settings/device_settings.h"
#include "cli/stack/model_loading.h"
#include "cli/stack/weight_sharing.h"
#include "cuda/cuda_backend.h"

namespace estafet {

int run_up(std::span<const std::string> args) {
  auto flags =
      parse_flags({.usage = "estafet up MODEL [--instances N | --prefill N --decode M] [FLAGS]",
                   .summary = "Runs instances and their router on this machine. SIGHUP replaces the instances.",
                   .flags = up_flags(),
                   .positional = "model"},
                  args);
  if (!flags) return EXIT_SUCCESS;
  std::vector<UpModel> models = read_up_models(*flags);

  http::EventLoop loop;
  router::Options options = read_router_options(*flags);
  options.instances_return = true;
  options.push =
      std::ranges::any_of(models, [](const UpModel& model) { return model.flags.text("kv-transfer-mode") == "push"; });
  RouterService service(loop, *flags, options, instance_key(*flags));
  std::optional<Supervisor> supervisor;
  // Before the downloads, so that an early signal only waits for the loop.
  loop.on_signals({SIGHUP}, [&](int /*signal*/) { supervisor->begin_rolling_restart(); });
  for (UpModel& model : models) {
    model.is_pooling = resolve_model_flags(model.flags).pooling.has_value();
    service.router().fleet().add_group(model.flags.list("served-model-name"));
  }
  Machine machine{
      .cpus = processors_by_core(), .threads = default_thread_count(), .numa_nodes = numa_nodes_of_processors()};
  if (std::ranges::any_of(models, uses_gpu, &UpModel::flags)) {
    machine.gpus = name_gpus(environment_text(kVisibleGpusVariable), cuda_device_count());
  }
  supervisor.emplace(loop, service.router(), plan_instances(models, machine), make_weight_store(),
                     read_drain_limit(*flags), [&] { service.announce(); });
  service.run([&] { supervisor->stop_restarting(); });
  return EXIT_SUCCESS;
}

}  // namespace estafet
