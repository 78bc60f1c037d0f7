#include <cstdlib>

#include "backend/cpu/cpu_backend.h"
#include "cli/commands/commands.h"
#include "cli/commands/gpu_dealing.h"
#include "cli/commands/supervisor.h"
#include "cli/commands/up_plan.h"
#include "cli/flags/environment.h"
#include "cli/front/router_flags.h"
#include "cli/front/router_service.h"
#include "cli/settings/device_settings.h"
#include "cli/stack/model_loading.h"
#include "cli/stack/weight_sharing.h"
#include "cuda/cuda_backend.h"

namespace estafet {

int run_up(std::span<const std::string> args) {
  auto flags = parse_flags({.usage = "estafet up MODEL [--prefill N] [--decode M] [FLAGS]",
                            .summary = "Runs prefill and decode instances and their router on this machine.",
                            .flags = up_flags(),
                            .positional = "model"},
                           args);
  if (!flags) return EXIT_SUCCESS;
  settle_up_flags(*flags);

  http::EventLoop loop;
  router::Options options = read_router_options(*flags);
  options.one_model = options.instances_return = true;
  RouterService service(loop, *flags, options, instance_key(*flags));
  resolve_model_flags(*flags);
  Machine machine{
      .cpus = processors_by_core(), .threads = default_thread_count(), .numa_nodes = numa_nodes_of_processors()};
  if (uses_gpu(*flags)) machine.gpus = name_gpus(environment_text(kVisibleGpusVariable), cuda_device_count());
  Supervisor supervisor(loop, service.router(), plan_instances(*flags, machine), make_weight_store(),
                        [&] { service.announce(); });
  service.run([&] { supervisor.stop_restarting(); });
  return EXIT_SUCCESS;
}

}  // namespace estafet
