#include "cli/settings/device_settings.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "cli/flags/environment.h"

namespace estafet {
namespace {

DType running_dtype(std::string_view name) {
  return name == "float32" || name == "float" ? DType::kFloat32 : DType::kBFloat16;
}

struct NamedFormat {
  std::string_view name;
  std::array<std::string_view, 2> methods;  // any of which the checkpoint may declare
};

// vLLM's names also choose among its kernels, which makes no difference here.
constexpr auto kNamedFormats = std::to_array<NamedFormat>({
    {"awq", {"awq"}},
    {"awq_marlin", {"awq"}},
    {"auto_awq", {"awq"}},
    {"gptq", {"gptq"}},
    {"gptq_marlin", {"gptq"}},
    {"auto_gptq", {"gptq"}},
    {"marlin", {"awq", "gptq"}},
    {"moe_wna16", {"awq", "gptq"}},
    {"compressed-tensors", {"compressed-tensors"}},
    {"modelopt", {"modelopt"}},
    {"modelopt_fp4", {"modelopt"}},
    {"modelopt_mxfp8", {"modelopt"}},
    {"modelopt_int8", {"modelopt"}},
    {"modelopt_mixed", {"modelopt"}},
    {"fp8", {"fp8", "fbgemm_fp8"}},
    {"fbgemm_fp8", {"fbgemm_fp8"}},
    {"deepseek_v4_fp8", {"fp8"}},
    {"mxfp8", {"mxfp8"}},
    {"mxfp4", {"mxfp4"}},
    {"gpt_oss_mxfp4", {"mxfp4"}},
    {"gguf", {"gguf"}},
});

}  // namespace

Flag device_flag() {
  return {.name = "device",
          .default_value = "auto",
          .help = "What runs the model: cuda is an NVIDIA GPU for each rank, and auto is the CPU",
          .choices = {"auto", "cpu", "cuda"}};
}

bool uses_gpu(const Flags& flags) { return flags.text("device") == "cuda"; }

CudaOptions default_cuda_options() {
  return {.library_products = environment_switch("ESTAFET_CUTLASS", /*if_unset=*/true),
          .nccl = environment_switch("ESTAFET_NCCL", /*if_unset=*/true),
          .direct_kv = environment_switch("ESTAFET_GPU_DIRECT", /*if_unset=*/true)};
}

std::optional<CudaOptions> read_gpu_options(const Flags& flags, std::vector<std::string>& notices) {
  if (!uses_gpu(flags)) {
    flags.note_ignored({"enforce-eager", "cpu-offload-gb"}, "it concerns --device cuda", notices);
    return std::nullopt;
  }
  if (const std::string dtype = flags.text("dtype"); running_dtype(dtype) == DType::kFloat32) {
    fail(ErrorKind::kUnsupported, "--device cuda does not run --dtype {} yet: leave it out, or use --device cpu",
         dtype);
  }
  CudaOptions options = default_cuda_options();
  options.graphs = !flags.on("enforce-eager");
  return options;
}

CpuOptions read_backend_options(const Flags& flags) {
  const std::string cache_dtype = flags.text("kv-cache-dtype");
  CpuOptions backend{.threads = flags.integer("threads"),
                     .dtype = running_dtype(flags.text("dtype")),
                     .float8_cache = cache_dtype == "fp8" || cache_dtype == "fp8_e4m3"};
  if (!backend.float8_cache && cache_dtype != "auto" && cache_dtype != name_of(backend.dtype)) {
    fail(ErrorKind::kUnsupported,
         "--kv-cache-dtype {} is not supported: choose auto, fp8, fp8_e4m3 or the type of --dtype, here {}",
         cache_dtype, name_of(backend.dtype));
  }
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kInt4}) {
    if (flags.text("quantization") == name_of(quantization)) backend.quantization = quantization;
  }
  return backend;
}

std::vector<std::string> quantization_choices() {
  std::vector<std::string> choices{"none", "None", "int8", "int4"};
  for (const NamedFormat& format : kNamedFormats) choices.emplace_back(format.name);
  return choices;
}

void check_named_format(const Flags& flags, const QuantizationScheme& scheme, bool is_gguf) {
  const std::string name = flags.text("quantization");
  const auto* format = std::ranges::find(kNamedFormats, name, &NamedFormat::name);
  if (format == kNamedFormats.end()) return;
  const std::vector<std::string> declared = is_gguf ? std::vector<std::string>{"gguf"} : scheme.methods;
  if (std::ranges::find_first_of(declared, format->methods) != declared.end()) return;
  if (declared.empty()) {
    fail(ErrorKind::kInvalid,
         "--quantization {} names a format of checkpoints, but {} declares none: leave it out, or choose int8 or int4 "
         "to round the weights as they load",
         name, flags.text("model"));
  }
  fail(ErrorKind::kInvalid, "--quantization {} does not match {}, which is quantised with {}: leave it out", name,
       flags.text("model"), declared.front());
}

}  // namespace estafet
