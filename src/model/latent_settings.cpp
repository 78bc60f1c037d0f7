#include "model/latent_settings.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>

#include "checkpoint/rope_settings.h"
#include "model/family_settings.h"
#include "model/mixture_settings.h"

namespace estafet {
namespace {

constexpr int kMaxLatentSize = 4096;

// Null and an absent key mean 0.
int read_size_or_none(const Settings& settings, std::string_view key, int limit) {
  return settings.integer(key).value_or(0) == 0 ? 0 : settings.required_count(key, limit);
}

std::vector<bool> read_sparse_layers(const Settings& settings, int layers) {
  require_number(settings, "moe_layer_freq", 1);
  const std::vector<std::string> types = read_layer_types(settings, layers, {"dense", "sparse"}, "mlp_layer_types");
  const int first = settings.integer("first_k_dense_replace").value_or(0);
  std::vector<bool> sparse(layers);
  for (int layer = 0; layer < layers; ++layer)
    sparse[layer] = types.empty() ? layer >= first : types[layer] == "sparse";
  return sparse;
}

// transformers fixes the kind of routing by the family, so a configuration may only confirm it.
void require_routing(const Settings& settings, Scoring scoring) {
  const bool sigmoid = scoring == Scoring::kSigmoid;
  for (const std::string_view key : {"scoring_func", "moe_router_activation_func"}) {
    require_text(settings, key, {sigmoid ? "sigmoid" : "softmax"});
  }
  if (sigmoid) {
    require_text(settings, "topk_method", {"noaux_tc"});
    return;
  }
  require_text(settings, "topk_method", {"greedy", "group_limited_greedy"});
  // transformers ignores it, and DeepSeek's own code does not.
  require_flag(settings, "norm_topk_prob", false);
}

}  // namespace

MlaSpec read_mla(const Settings& settings, const DecoderSpec& spec) {
  MlaSpec mla{.hidden_size = spec.hidden_size,
              .heads = settings.required_count("num_attention_heads", kMaxHeads),
              .query_rank = read_size_or_none(settings, "q_lora_rank", kMaxRank),
              .latent_size = settings.required_count("kv_lora_rank", kMaxLatentSize),
              .own_key_size = settings.required_count("qk_nope_head_dim", kMaxHeadSize),
              .shared_key_size = read_size_or_none(settings, "qk_rope_head_dim", kMaxHeadSize),
              .value_size = settings.required_count("v_head_dim", kMaxHeadSize),
              .bias = settings.flag("attention_bias").value_or(false)};
  mla.scale = static_cast<float>(1 / std::sqrt(mla.own_key_size + mla.shared_key_size));
  return mla;
}

void read_mla_rope(const ModelConfig& config, MlaSpec& mla) {
  if (mla.shared_key_size == 0 || mla.shared_key_size % 2 != 0) {
    config.settings.reject("qk_rope_head_dim", "it must be even and positive");
  }
  mla.rope = read_whole_rope(config, mla.shared_key_size);
  const RopeSettings rope = read_rope_settings(config.settings);
  if (rope.factor <= 1) return;
  const double growth = 1 + 0.1 * rope.parameters.number("mscale_all_dim").value_or(0) * std::log(rope.factor);
  mla.scale = static_cast<float>(mla.scale * growth * growth);
  if (!std::isfinite(mla.scale)) rope.parameters.reject("mscale_all_dim", "that gives scores that are not finite");
}

IndexerSpec read_indexer(const Settings& settings, int hidden_size, int turned) {
  const IndexerSpec indexer{.hidden_size = hidden_size,
                            .query_rank = settings.required_count("q_lora_rank", kMaxRank),
                            .heads = settings.required_count("index_n_heads", kMaxHeads),
                            .head_size = settings.required_count("index_head_dim", kMaxHeadSize),
                            .kept = settings.required_count("index_topk", kMaxKeptTokens)};
  if (indexer.head_size < turned) {
    settings.reject("index_head_dim", fmt::format("it must be at least the {} elements that the rope turns", turned));
  }
  return indexer;
}

Gating read_swiglu_limit(const Settings& settings) {
  return {.limit = static_cast<float>(settings.positive("swiglu_limit").value_or(10))};
}

std::unique_ptr<FeedForward> FeedForwardPlan::load(const Loader& loader, int layer) const {
  if (sparse[layer]) return load_mixture(loader, mixture);
  // save_pretrained gives Kimi's dense MLP the name of its mixtures.
  return load_gated_mlp(loader.under(loader.spelling({"mlp", "block_sparse_moe"}, ".down_proj.weight")), dense);
}

FeedForwardPlan read_feed_forward_plan(const Settings& settings, const DecoderSpec& spec, const Routing& defaults,
                                       int default_shared_experts) {
  require_silu(settings);
  require_flag(settings, "mlp_bias", false);
  FeedForwardPlan plan{read_sparse_layers(settings, spec.layers),
                       {spec.hidden_size, settings.required_count("intermediate_size", kMaxMlpSize)}};
  if (std::ranges::count(plan.sparse, true) == 0) return plan;
  require_routing(settings, defaults.scoring);
  plan.mixture =
      read_mixture(settings, spec, {.routing = defaults, .correction_bias = defaults.scoring == Scoring::kSigmoid});
  read_routing(settings, plan.mixture);
  read_shared_experts(settings, plan.mixture, default_shared_experts);
  if (plan.mixture.routing.groups > 1) require_flag(settings, "use_grouped_topk", true);
  return plan;
}

}  // namespace estafet
