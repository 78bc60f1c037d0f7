#include "cli/settings/quantization_flag.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"

namespace estafet {
namespace {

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
