#include <algorithm>
#include <utility>

#include "base/types.h"
#include "model/family_settings.h"
#include "model/layers/gated_mlp.h"
#include "model/layers/residual_layer.h"
#include "model/mixture_settings.h"
#include "model/partial_rope.h"

namespace estafet {
namespace {

constexpr int kMaxIndexBlock = 1 << 14;  // tokens in a block, and blocks kept

// Those of transformers. Like it, we leave rotary_dim aside: partial_rotary_factor alone sets what the rope turns.
constexpr std::string_view kMinimaxDefaults = R"({
  "rope_theta": 5e6, "num_key_value_heads": 4, "dense_intermediate_size": 12288, "shared_intermediate_size": 3072,
  "swiglu_alpha": 1.702, "swiglu_limit": 7, "index_n_heads": 4, "index_head_dim": 128, "index_block_size": 128,
  "index_topk_blocks": 16, "index_local_blocks": 1})";

void refuse_other_minimax_variants(const Settings& settings) {
  // save_pretrained writes silu for the same function.
  require_text(settings, "hidden_act", {"swigluoai", "silu"});
  require_text(settings, "scoring_func", {"sigmoid"});
  require_text(settings, "qk_norm_type", {"per_head"});
  for (const char* key : {"use_gemma_norm", "use_qk_norm", "use_routing_bias", "norm_topk_prob"}) {
    require_flag(settings, key, true);
  }
  for (const char* key : {"attention_output_gate", "attention_bias"}) require_flag(settings, key, false);
  for (const char* key : {"n_shared_experts", "n_group", "swiglu_beta"}) require_number(settings, key, 1);
  if (settings.has("sliding_window")) {
    settings.reject("sliding_window", "that setting is not supported", ErrorKind::kUnsupported);
  }
}

std::vector<int> read_layer_flags(const Settings& settings, std::string_view key, int layers, int absent) {
  std::vector<int> flags = settings.has(key) ? settings.integers(key) : std::vector(layers, absent);
  if (count_of(flags) < layers) settings.reject(key, fmt::format("num_hidden_layers is {}", layers));
  flags.resize(layers);
  return flags;
}

std::vector<int> read_expert_layers(const Settings& settings, int layers) {
  const std::vector<std::string> types = read_layer_types(settings, layers, {"dense", "sparse"}, "mlp_layer_types");
  if (types.empty()) return read_layer_flags(settings, "moe_layer_freq", layers, 1);
  std::vector<int> flags(layers);
  std::ranges::transform(types, flags.begin(), [](const std::string& type) { return type == "sparse"; });
  return flags;
}

// `published` is sparse_attention_config, if there is one.
std::vector<int> read_indexed_layers(const Settings& settings, const Settings& published, int layers) {
  std::vector<int> flags = read_layer_flags(published, "sparse_attention_freq", layers, 0);
  const std::vector<std::string> types =
      read_layer_types(settings, layers, {"full_attention", "indexed_attention", "minimax_m3_sparse"});
  std::ranges::transform(types, flags.begin(), [](const std::string& type) { return type != "full_attention"; });
  const std::vector<int> no_values = read_layer_flags(published, "sparse_disable_index_value", layers, 1);
  for (int layer = 0; layer < layers; ++layer) {
    if (flags[layer] == 0 || no_values[layer] != 0) continue;
    published.reject("sparse_disable_index_value", "index values are not supported", ErrorKind::kUnsupported);
  }
  return flags;
}

BlockIndex read_block_index(const Settings& settings, const Settings& published, int kv_heads) {
  require_flag(published, "use_sparse_attention", true);
  require_text(published, "sparse_score_type", {"max"});
  for (const char* key : {"sparse_init_block", "sparse_init_tokens", "sparse_local_tokens"}) {
    require_number(published, key, 0);
  }
  // sparse_attention_config overrides the flat keys, as in transformers.
  const auto read = [&](const char* saved_key, const char* published_key, Range allowed, int multiple = 1) {
    const auto [from, key] =
        published.has(published_key) ? std::pair(&published, published_key) : std::pair(&settings, saved_key);
    const int value = from->integer(key).value_or(-1);
    if (value >= allowed.begin && value < allowed.end && value % multiple == 0) return value;
    if (allowed.size() == 1) from->reject(key, fmt::format("it must equal num_key_value_heads ({})", allowed.begin));
    from->reject(key, fmt::format("it must be {}from {} to {}", multiple == 2 ? "even and " : "", allowed.begin,
                                  allowed.end - 1));
  };
  read("index_n_heads", "sparse_num_index_heads", {kv_heads, kv_heads + 1});
  const int kept = read("index_topk_blocks", "sparse_topk_blocks", {1, kMaxIndexBlock + 1});
  return {.head_size = read("index_head_dim", "sparse_index_dim", {2, kMaxHeadSize + 1}, 2),
          .block_tokens = read("index_block_size", "sparse_block_size", {1, kMaxIndexBlock + 1}),
          .kept_blocks = kept,
          .local_blocks = read("index_local_blocks", "sparse_local_block", {0, kept + 1})};
}

MixtureSpec read_minimax_mixture(const Settings& settings, const DecoderSpec& spec, const Gating& gating) {
  const MixtureSpec defaults{.experts = 128,
                             .routing = {.chosen = 4, .scoring = Scoring::kSigmoid, .normalize = true, .scale = 2},
                             .correction_bias = true,
                             .gating = gating,
                             .shared_size = settings.required_count("shared_intermediate_size", kMaxMlpSize)};
  MixtureSpec mixture = read_mixture(settings, spec, defaults, "intermediate_size");
  read_routing(settings, mixture);
  return mixture;
}

Blueprint describe_minimax_m3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kMinimaxDefaults);
  const Settings& settings = config.settings;
  refuse_other_minimax_variants(settings);
  DecoderSpec spec = read_decoder_spec(settings);
  spec.norm.offset = 1;

  AttentionSpec dense = read_attention_heads(settings, spec, 128);
  dense.head_norms = spec.norm;
  dense.rope = read_partial_rope(config, dense.head_size, 1);
  const Settings published = settings.object("sparse_attention_config").value_or(settings);
  const std::vector<int> indexed = read_indexed_layers(settings, published, spec.layers);
  AttentionSpec sparse = dense;
  if (std::ranges::count(indexed, 0) < spec.layers)
    sparse.index = read_block_index(settings, published, dense.kv_heads);

  const Gating gating{.slope = static_cast<float>(settings.required_positive("swiglu_alpha")),
                      .limit = static_cast<float>(settings.required_positive("swiglu_limit")),
                      .up_offset = 1};
  const MlpSpec mlp{spec.hidden_size, settings.required_count("dense_intermediate_size", kMaxMlpSize), false, gating};
  const MixtureSpec mixture = read_minimax_mixture(settings, spec, gating);
  return {spec, [=, routed = read_expert_layers(settings, spec.layers)](const Loader& loader, int layer) {
            auto mixer = load_self_attention(loader.under("self_attn"), indexed[layer] != 0 ? sparse : dense, layer);
            auto block = routed[layer] != 0 ? load_mixture(loader, mixture) : load_gated_mlp(loader.under("mlp"), mlp);
            return load_pre_norm_layer(loader, spec.hidden_size, spec.norm, std::move(mixer), std::move(block));
          }};
}

}  // namespace

std::vector<Family> minimax_families() {
  return {{"MiniMaxM3SparseForConditionalGeneration", "minimax_m3_vl", describe_minimax_m3},
          {"MiniMaxM3SparseForCausalLM", "minimax_m3", describe_minimax_m3},
          {"MiniMaxM3VLForCausalLM", "minimax_m3_vl_text", describe_minimax_m3}};
}

}  // namespace estafet
