#include "cli/stack/adapter_loading.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/system_resources.h"
#include "checkpoint/hub.h"
#include "cli/flags/environment.h"
#include "cli/settings/lora_flags.h"
#include "model/loading/adapter_fitting.h"
#include "net/control_connection.h"

namespace estafet {
namespace {

void check_adapter_ranks(const PeftAdapter& files, int limit) {
  const PeftModule& highest = *std::ranges::max_element(files.modules(), {}, &PeftModule::rank);
  if (highest.rank <= limit) return;
  fail(ErrorKind::kInvalid, "its {} has the rank {}, which is greater than --max-lora-rank {}", highest.name,
       highest.rank, limit);
}

// It keeps what it needs, since adapters may be loaded for as long as the server runs.
struct AdapterReader {
  std::vector<AdaptableModule> modules;
  DType dtype;
  int rank_limit;
  std::string download_dir;
  bool has_workers;

  Adapter operator()(const std::string& path) const {
    const PeftAdapter files(resolve_adapter(path, download_dir));
    check_adapter_ranks(files, rank_limit);
    check_size(files);
    return fit_adapter(files, modules, dtype);
  }

  void check_size(const PeftAdapter& files) const {
    constexpr auto kMostForWorkers = static_cast<int64_t>(net::ControlConnection::kMaxMessageBytes / 16 * 15);
    int64_t bytes = 0;
    for (const PeftModule& module : files.modules()) {
      bytes += int64_t{module.rank} * (module.inputs + module.outputs) * static_cast<int64_t>(size_of(dtype));
    }
    if (const int64_t available = available_memory_bytes(); bytes > available) {
      fail(ErrorKind::kTooLarge, "it takes {}, and only {} of memory is available", format_bytes(bytes),
           format_bytes(available));
    }
    if (has_workers && bytes > kMostForWorkers) {
      fail(ErrorKind::kTooLarge, "it takes {}, and with several ranks the limit is {}", format_bytes(bytes),
           format_bytes(kMostForWorkers));
    }
  }
};

// Every slot may hold the highest rank on every module, and a step keeps one linear's sums, a gate's too, in float32.
int64_t room_for_adapters(std::span<const AdaptableModule> modules, int rank, const ServeSettings& settings) {
  int64_t sides = 0;
  int64_t widest = 0;
  for (const AdaptableModule& module : modules) {
    sides += module.inputs + module.outputs;
    widest = std::max<int64_t>(widest, module.inputs + 2 * module.outputs);
  }
  const int64_t slot_bytes = sides * rank * static_cast<int64_t>(size_of(settings.backend.dtype));
  return slot_bytes * settings.engine.max_adapters / settings.engine.pipeline_stages +
         widest * settings.engine.max_batched_tokens * static_cast<int64_t>(sizeof(float)) * 5 / 4;
}

}  // namespace

Flags with_adapters_fetched(Flags flags) {
  const std::vector<api::AdapterSource> sources = read_lora_modules(flags);
  if (!flags.on("enable-lora")) return flags;
  flags.erase("lora-modules");
  for (const auto& [name, path, parent] : sources) {
    try {
      const std::filesystem::path folder = resolve_adapter(path, flags.text("download-dir"));
      check_adapter_ranks(PeftAdapter(folder), flags.integer("max-lora-rank"));
      flags.set("lora-modules", dump_json({{"name", name}, {"path", folder.string()}, {"base_model_name", parent}}));
    } catch (const Error& error) {
      fail(error.kind(), "the adapter '{}': {}", name, error.what());
    }
  }
  return flags;
}

int64_t load_adapters(const Flags& flags, std::vector<AdaptableModule> modules, ServeSettings& settings) {
  if (settings.engine.max_adapters == 0) return 0;
  if (modules.empty()) {
    fail(ErrorKind::kUnsupported, "--enable-lora: this model has nothing that an adapter can change");
  }
  const int rank = flags.integer("max-lora-rank");
  const int64_t room = room_for_adapters(modules, rank, settings);
  const bool at_run_time = environment_switch(kRuntimeLoraVariable);
  settings.api.adapters =
      std::make_shared<api::Adapters>(settings.api.served_names,
                                      AdapterReader{std::move(modules), settings.backend.dtype, rank,
                                                    flags.text("download-dir"), settings.parallel.has_workers()},
                                      at_run_time);
  for (api::AdapterSource& source : read_lora_modules(flags)) {
    settings.api.adapters->load(std::move(source), /*replaces=*/false);
  }
  log_info("LoRA: --max-loras {} at --max-lora-rank {}, for which each rank keeps {}", settings.engine.max_adapters,
           rank, format_bytes(room));
  if (at_run_time) {
    log_warning(
        "{} is set: clients with the first key, or all if there is none, can load adapters from this host or the hub",
        kRuntimeLoraVariable);
  }
  return room;
}

}  // namespace estafet
