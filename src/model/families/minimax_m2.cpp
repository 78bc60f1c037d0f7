#include <algorithm>

#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kMiniMaxM2Defaults = R"({
  "num_key_value_heads": 8, "intermediate_size": 1536, "rope_theta": 5e6, "max_position_embeddings": 196608})";

// Published configurations name mechanisms that transformers takes for granted.
void require_usual_minimax_m2(const Settings& settings) {
  require_silu(settings);
  for (const char* key : {"use_qk_norm", "use_routing_bias"}) settings.require_flag(key, true);
  settings.require_flag("attention_bias", false);
  settings.require_text("qk_norm_type", {"per_layer"});
  settings.require_text("scoring_func", {"sigmoid"});
  settings.require_number("shared_intermediate_size", 0);
  settings.require_absent("sliding_window");
  if (std::ranges::any_of(settings.integers("attn_type_list"), [](int type) { return type != 1; })) {
    settings.reject("attn_type_list", "only full attention, which is 1, is supported", ErrorKind::kUnsupported);
  }
}

Blueprint describe_minimax_m2(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kMiniMaxM2Defaults);
  const Settings& settings = config.settings;
  require_usual_minimax_m2(settings);
  DecoderSpec spec = read_decoder_spec(settings);
  const int drafting = std::min(settings.integer("num_mtp_modules").value_or(0), spec.layers);
  for (int layer = spec.layers; layer < spec.layers + drafting; ++layer) {
    spec.spare_tensors.push_back(fmt::format(".layers.{}.", layer));
  }

  AttentionSpec attention = read_attention(settings, spec, {.usual_head_size = 128, .head_norms = true});
  attention.whole_norms = true;
  const int size = attention.head_size;
  const int turned = settings.has("rotary_dim") ? settings.required_count("rotary_dim", size) : size;
  attention.rope = read_partial_rope(config, size, static_cast<double>(turned) / size);
  const Routing routing{.chosen = 8, .scoring = Scoring::kSigmoid, .normalize = true};
  const MixtureSpec mixture =
      read_mixture(settings, spec, {.experts = 256, .routing = routing, .correction_bias = true}, "intermediate_size");
  return pre_norm_decoder(spec, {plan_self_attention(attention), plan_mixture(mixture)});
}

}  // namespace

std::vector<Family> minimax_m2_families() { return {{"MiniMaxM2ForCausalLM", "minimax_m2", describe_minimax_m2}}; }

}  // namespace estafet
