#include <utility>

#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

constexpr int kMaxIndexBlock = 1 << 14;  // tokens in a block, and blocks kept

// Those of transformers. Like it, we leave rotary_dim aside: partial_rotary_factor alone sets what the rope turns.
constexpr std::string_view kMinimaxDefaults = R"({
  "rope_theta": 5e6, "num_key_value_heads": 4, "dense_intermediate_size": 12288, "shared_intermediate_size": 3072,
  "swiglu_alpha": 1.702, "swiglu_limit": 7, "index_n_heads": 4, "index_head_dim": 128, "index_block_size": 128,
  "index_topk_blocks": 16, "index_local_blocks": 1, "max_position_embeddings": 524288})";

void refuse_other_minimax_variants(const Settings& settings) {
  // save_pretrained writes silu for the same function.
  settings.require_text("hidden_act", {"swigluoai", "silu"});
  settings.require_text("scoring_func", {"sigmoid"});
  settings.require_text("qk_norm_type", {"per_head"});
  for (const char* key : {"use_gemma_norm", "use_qk_norm", "use_routing_bias", "norm_topk_prob"}) {
    settings.require_flag(key, true);
  }
  for (const char* key : {"attention_output_gate", "attention_bias"}) settings.require_flag(key, false);
  for (const char* key : {"n_shared_experts", "n_group", "swiglu_beta"}) settings.require_number(key, 1);
  settings.require_absent("sliding_window");
}

// `published` is sparse_attention_config, if there is one.
LayerSet read_indexed_layers(const Settings& settings, const Settings& published, int layers) {
  const std::vector<int> flags = read_layer_numbers(published, layers, "sparse_attention_freq");
  const LayerNames names{.chosen = {"indexed_attention", "minimax_m3_sparse"}, .others = {"full_attention"}};
  LayerSet indexed =
      choose_layers(settings, layers, names, [&](int layer) { return !flags.empty() && flags[layer] != 0; });
  const std::vector<int> no_values = read_layer_numbers(published, layers, "sparse_disable_index_value");
  for (int layer = 0; layer < count_of(no_values); ++layer) {
    if (!indexed[layer] || no_values[layer] != 0) continue;
    published.reject("sparse_disable_index_value", "index values are not supported", ErrorKind::kUnsupported);
  }
  return indexed;
}

BlockIndex read_block_index(const Settings& settings, const Settings& published, int kv_heads) {
  published.require_flag("use_sparse_attention", true);
  published.require_text("sparse_score_type", {"max"});
  for (const char* key : {"sparse_init_block", "sparse_init_tokens", "sparse_local_tokens"}) {
    published.require_number(key, 0);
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

Plan<Mixer> read_minimax_attention(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  AttentionSpec dense = read_attention(settings, spec, {.usual_head_size = 128, .head_norms = true});
  dense.rope = read_partial_rope(config, dense.head_size, 1);
  const Settings published = settings.object("sparse_attention_config").value_or(settings);
  const LayerSet indexed = read_indexed_layers(settings, published, spec.layers);
  AttentionSpec sparse = dense;
  if (any_layer(indexed)) sparse.index = read_block_index(settings, published, dense.kv_heads);
  return by_layer(indexed, plan_self_attention(sparse), plan_self_attention(dense));
}

Plan<FeedForward> read_minimax_feed_forward(const Settings& settings, const DecoderSpec& spec) {
  MlpSpec mlp = read_mlp(settings, spec, "dense_intermediate_size");
  mlp.gating = {.slope = settings.positive_float("swiglu_alpha"),
                .limit = settings.positive_float("swiglu_limit"),
                .up_offset = 1};
  const MixtureSpec defaults{.experts = 128,
                             .routing = {.chosen = 4, .scoring = Scoring::kSigmoid, .normalize = true, .scale = 2},
                             .correction_bias = true,
                             .gating = mlp.gating,
                             .shared_size = settings.required_count("shared_intermediate_size", kMaxMlpSize)};
  MixtureSpec mixture = read_mixture(settings, spec, defaults, "intermediate_size");
  read_routing(settings, mixture);
  const auto flagged = [&](int layer) {
    const std::vector<int> flags = read_layer_numbers(settings, spec.layers, "moe_layer_freq");
    return flags.empty() || flags[layer] != 0;
  };
  return by_layer(read_sparse_layers(settings, spec.layers, flagged), plan_mixture(mixture), plan_mlp(mlp));
}

Blueprint describe_minimax_m3(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kMinimaxDefaults);
  refuse_other_minimax_variants(config.settings);
  DecoderSpec spec = read_decoder_spec(config.settings);
  spec.norm.offset = 1;
  return pre_norm_decoder(spec,
                          {read_minimax_attention(config, spec), read_minimax_feed_forward(config.settings, spec)});
}

}  // namespace

std::vector<Family> minimax_families() {
  return {{"MiniMaxM3SparseForConditionalGeneration", "minimax_m3_vl", describe_minimax_m3},
          {"MiniMaxM3SparseForCausalLM", "minimax_m3", describe_minimax_m3},
          {"MiniMaxM3VLForCausalLM", "minimax_m3_vl_text", describe_minimax_m3}};
}

}  // namespace estafet
