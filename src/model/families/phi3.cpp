#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kPhi3Defaults = R"({
  "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
  "sliding_window": null})";

// Phi-4 has the same architecture.
Blueprint describe_phi3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kPhi3Defaults);
  const Settings& settings = config.settings;
  require_silu(settings);
  const DecoderSpec spec = read_decoder_spec(settings);
  AttentionSpec attention = read_attention(settings, spec);
  attention.fused = "qkv_proj";
  attention.window = read_sliding_window(settings);
  RopeSettings rope = read_rope_settings(settings);
  // Early configurations say yarn for longrope.
  if (rope.scaling == RopeScaling::kYarn) rope.scaling = RopeScaling::kLongRope;
  attention.rope = make_partial_rope(config, rope, attention.head_size, /*default_share=*/1);
  return pre_norm_decoder(spec, {plan_self_attention(attention), plan_mlp(read_mlp(settings, spec))});
}

}  // namespace

std::vector<Family> phi3_families() { return {{"Phi3ForCausalLM", "phi3", describe_phi3}}; }

}  // namespace estafet
