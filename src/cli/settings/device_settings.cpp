#include "cli/settings/device_settings.h"

#include <algorithm>
#include <initializer_list>

#include "base/error.h"
#include "cli/flags/environment.h"

namespace estafet {

Flag device_flag() {
  return {.name = "device",
          .default_value = "auto",
          .help = "What runs the model: cuda is an NVIDIA GPU for each rank, and auto is the CPU",
          .choices = {"auto", "cpu", "cuda"}};
}

bool uses_gpu(const Flags& flags) { return flags.text("device") == "cuda"; }

CudaOptions default_cuda_options() {
  const auto allowed = [](const char* name) { return !environment_text(name) || environment_switch(name); };
  return {.library_products = allowed("ESTAFET_CUTLASS"),
          .nccl = allowed("ESTAFET_NCCL"),
          .direct_kv = allowed("ESTAFET_GPU_DIRECT")};
}

std::optional<CudaOptions> read_gpu_options(const Flags& flags, std::vector<std::string>& notices) {
  if (!uses_gpu(flags)) {
    flags.note_ignored({"enforce-eager", "cpu-offload-gb"}, "it concerns --device cuda", notices);
    return std::nullopt;
  }
  const auto refuse = [&](const char* name, std::initializer_list<std::string_view> values) {
    if (std::ranges::count(values, flags.text(name)) == 0) return;
    fail(ErrorKind::kUnsupported, "--device cuda does not run --{} {} yet: leave it out, or use --device cpu", name,
         flags.text(name));
  };
  refuse("dtype", {"float32", "float"});
  CudaOptions options = default_cuda_options();
  options.graphs = !flags.on("enforce-eager");
  return options;
}

}  // namespace estafet
