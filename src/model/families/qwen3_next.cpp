#include "model/settings/common.h"
#include "model/settings/qwen.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kQwen3NextDefaults = R"({
  "intermediate_size": 5632, "shared_expert_intermediate_size": 512, "num_key_value_heads": 2,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
  "max_position_embeddings": 32768})";

Blueprint describe_qwen3_next(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen3NextDefaults);
  const Settings& settings = config.settings;
  settings.require_flag("use_sliding_window", false);
  const DecoderSpec spec = read_qwen_hybrid_spec(settings);
  QwenMixers mixers = read_qwen_mixers(config, spec, /*default_turned_share=*/0.25, {"full_attention"});
  mixers.delta_net.by_key_head = true;
  const Routing routing{.chosen = 10, .normalize = settings.flag("norm_topk_prob").value_or(true)};
  const MixtureSpec experts{.experts = 512, .expert_size = 512, .routing = routing, .shared_gate = true};
  return pre_norm_decoder(spec, {mixers.plan(), read_qwen_feed_forward(settings, spec, experts)});
}

}  // namespace

std::vector<Family> qwen3_next_families() { return {{"Qwen3NextForCausalLM", "qwen3_next", describe_qwen3_next}}; }

}  // namespace estafet
