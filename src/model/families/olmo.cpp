#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kOlmo2Defaults = R"({"rms_norm_eps": 1e-5})";
constexpr std::string_view kOlmo3Defaults = R"({"rms_norm_eps": 1e-5, "rope_theta": 5e5})";

AttentionSpec read_olmo_attention(const ModelConfig& config, const DecoderSpec& spec) {
  AttentionSpec attention = read_rotary_attention(config, spec, {.reads_bias = true, .head_norms = true});
  attention.whole_norms = true;
  return attention;
}

// A block reads the residual as it is, and its result is normalised.
Blueprint olmo_decoder(const Settings& settings, const DecoderSpec& spec, const Plan<Mixer>& attention) {
  require_silu(settings);
  const BlockPlans plans{attention, plan_mlp(read_mlp(settings, spec))};
  return decoder_with_norms(
      spec, plans, {.after_mixer = "post_attention_layernorm", .after_feed_forward = "post_feedforward_layernorm"});
}

Blueprint describe_olmo2(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kOlmo2Defaults);
  const DecoderSpec spec = read_decoder_spec(config.settings);
  return olmo_decoder(config.settings, spec, plan_self_attention(read_olmo_attention(config, spec)));
}

Blueprint describe_olmo3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kOlmo3Defaults);
  const Settings& settings = config.settings;
  const DecoderSpec spec = read_decoder_spec(settings);
  const AttentionSpec full = read_olmo_attention(config, spec);
  AttentionSpec sliding = full;
  sliding.window = read_sliding_window(settings);
  RopeSettings rope = read_rope_settings(settings, "sliding_attention");
  // A scaling that names no type of layer is full attention's.
  if (!rope.for_one_type) rope.scaling = RopeScaling::kNone;
  sliding.rope = make_whole_rope(config, rope, full.head_size);
  return olmo_decoder(settings, spec, plan_periodic_windows(settings, spec.layers, sliding, full, /*period=*/4));
}

}  // namespace

std::vector<Family> olmo_families() {
  return {{"Olmo2ForCausalLM", "olmo2", describe_olmo2}, {"Olmo3ForCausalLM", "olmo3", describe_olmo3}};
}

}  // namespace estafet
