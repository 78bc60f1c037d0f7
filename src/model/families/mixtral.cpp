#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kMixtralDefaults = R"({
  "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 131072,
  "sliding_window": null})";

Blueprint describe_mixtral(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kMixtralDefaults);
  const Settings& settings = config.settings;
  require_silu(settings);
  const DecoderSpec spec = read_decoder_spec(settings);
  const MixtureSpec mixture =
      read_mixture(settings, spec, {.experts = 8, .routing = {.chosen = 2, .normalize = true}}, "intermediate_size");
  return pre_norm_decoder(
      spec, {plan_windows(settings, spec.layers, read_rotary_attention(config, spec), read_sliding_window(settings)),
             plan_mixture(mixture)});
}

}  // namespace

std::vector<Family> mixtral_families() { return {{"MixtralForCausalLM", "mixtral", describe_mixtral}}; }

}  // namespace estafet
