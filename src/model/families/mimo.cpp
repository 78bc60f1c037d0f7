#include "model/settings/common.h"
#include "model/settings/qwen.h"

namespace estafet {
namespace {

// Qwen2, with layers that predict further tokens.
Blueprint describe_mimo(const ModelConfig& given) {
  given.settings.require_flag("attention_bias", true);
  Blueprint blueprint = describe_dense_qwen2(with_defaults(given, R"({"max_position_embeddings": 32768})"));
  blueprint.spec.spare_tensors = {".mtp_layers."};
  return blueprint;
}

}  // namespace

std::vector<Family> mimo_families() { return {{"MiMoForCausalLM", "mimo", describe_mimo}}; }

}  // namespace estafet
