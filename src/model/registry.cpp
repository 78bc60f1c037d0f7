#include "model/registry.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "model/decoder.h"
#include "model/families/families.h"

namespace estafet {
namespace {

struct Family {
  std::string_view architecture;
  std::string_view model_type;
  DecoderSpec (*read_spec)(const ModelConfig&);
};

constexpr auto kFamilies = std::to_array<Family>({
    {"LlamaForCausalLM", "llama", read_llama_spec},
    {"MistralForCausalLM", "mistral", read_mistral_spec},
    {"Qwen2ForCausalLM", "qwen2", read_qwen2_spec},
    {"Qwen3ForCausalLM", "qwen3", read_qwen3_spec},
});

// model_type decides only in a configuration that was saved without its model, and so names no architecture.
const Family& find_family(const Settings& settings) {
  const std::vector<std::string> architectures = settings.texts("architectures");
  const bool by_type = architectures.empty() && settings.has("model_type");
  std::string supported;
  for (const Family& family : kFamilies) {
    const std::string_view name = by_type ? family.model_type : family.architecture;
    if (by_type ? settings.text("model_type") == name : std::ranges::count(architectures, name) > 0) return family;
    supported.append(supported.empty() ? "" : ", ").append(name);
  }
  settings.reject(by_type ? "model_type" : "architectures", "the supported ones are " + supported,
                  ErrorKind::kUnsupported);
}

// A tensor that nothing reads means that the configuration describes another model than the weights do.
void check_all_tensors_used(const ModelConfig& config, const Weights& weights) {
  std::vector<std::string> unused = weights.unused();
  std::erase_if(unused, [](const std::string& name) {
    return name == "lm_head.weight" || name.find("rotary_emb.") != std::string::npos;
  });
  if (unused.empty()) return;
  const std::string finding =
      fmt::format("config.json has no place for {} of the checkpoint's tensors, such as {}", unused.size(), unused[0]);
  if (!config.overridden) fail(ErrorKind::kInvalid, "{}; check that it belongs to these weights", finding);
  log_warning("With --hf-overrides, {}", finding);
}

}  // namespace

ModelSummary check_model_config(const ModelConfig& config) {
  const Family& family = find_family(config.settings);
  const DecoderSpec spec = family.read_spec(config);
  return {std::string(family.architecture), spec.vocabulary_size, spec.parameters()};
}

LoadedModel load_model(const ModelConfig& config, Weights& weights, Backend& backend) {
  const DecoderSpec spec = find_family(config.settings).read_spec(config);
  LoadedModel loaded{.model = load_decoder(spec, weights, backend)};
  check_all_tensors_used(config, weights);
  loaded.identity = to_hex(sha256(fmt::format("{} {:016x}", spec.fingerprint(), weights.digest())));
  return loaded;
}

}  // namespace estafet
