#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/gemma.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kGemma2Defaults = R"({
  "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256, "max_position_embeddings": 8192,
  "attn_logit_softcapping": 50, "final_logit_softcapping": 30, "tie_word_embeddings": true})";

Blueprint describe_gemma2(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kGemma2Defaults);
  const Settings& settings = config.settings;
  settings.require_flag("use_bidirectional_attention", false);
  DecoderSpec spec = read_gemma_spec(settings, {"attn_logit_softcapping", "final_logit_softcapping"});
  spec.norm.offset = 1;
  AttentionSpec full = read_rotary_attention(config, spec, {.reads_bias = true});
  full.scale = read_gemma_scale(settings);
  full.softcap = read_softcap(settings, "attn_logit_softcapping");
  AttentionSpec sliding = full;
  sliding.window = read_sliding_window(settings);
  return gemma_decoder(spec, {plan_periodic_windows(settings, spec.layers, sliding, full, /*period=*/2),
                              plan_mlp(read_gemma_mlp(settings, spec))});
}

}  // namespace

std::vector<Family> gemma2_families() { return {{"Gemma2ForCausalLM", "gemma2", describe_gemma2}}; }

}  // namespace estafet
