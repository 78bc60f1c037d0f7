#include "model/settings/latent.h"

#include <cmath>
#include <string_view>

#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/mixture.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

constexpr int kMaxLatentSize = 4096;

// Null and an absent key mean 0.
int read_size_or_none(const Settings& settings, std::string_view key, int limit) {
  return settings.integer(key).value_or(0) == 0 ? 0 : settings.required_count(key, limit);
}

// transformers fixes the kind of routing by the family, so a configuration may only confirm it.
void require_routing(const Settings& settings, Scoring scoring) {
  const bool sigmoid = scoring == Scoring::kSigmoid;
  for (const std::string_view key : {"scoring_func", "moe_router_activation_func"}) {
    settings.require_text(key, {sigmoid ? "sigmoid" : "softmax"});
  }
  if (sigmoid) {
    settings.require_text("topk_method", {"noaux_tc"});
    return;
  }
  settings.require_text("topk_method", {"greedy", "group_limited_greedy"});
  // transformers ignores it, and DeepSeek's own code does not.
  settings.require_flag("norm_topk_prob", false);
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
  return {.hidden_size = hidden_size,
          .query_rank = settings.required_count("q_lora_rank", kMaxRank),
          .heads = settings.required_count("index_n_heads", kMaxHeads),
          .head_size = read_index_head_size(settings, "index_head_dim", turned),
          .kept = settings.required_count("index_topk", kMaxKeptTokens)};
}

Gating read_swiglu_limit(const Settings& settings) { return {.limit = settings.positive_float("swiglu_limit", 10)}; }

Plan<FeedForward> read_deepseek_feed_forward(const Settings& settings, const DecoderSpec& spec,
                                             const FeedForwardKind& kind) {
  require_silu(settings);
  settings.require_flag("mlp_bias", false);
  settings.require_number("moe_layer_freq", 1);
  const int first = settings.integer("first_k_dense_replace").value_or(0);
  const LayerSet sparse = read_sparse_layers(settings, spec.layers, [&](int layer) { return layer >= first; });
  MlpSpec dense = read_mlp(settings, spec);
  dense.gating = kind.gating;
  if (!any_layer(sparse)) return plan_gated_mlp(dense);

  require_routing(settings, kind.routing.scoring);
  const bool corrected = kind.routing.scoring == Scoring::kSigmoid;
  MixtureSpec mixture = read_mixture(
      settings, spec,
      {.experts = kind.experts, .routing = kind.routing, .correction_bias = corrected, .gating = kind.gating});
  read_routing(settings, mixture);
  read_shared_experts(settings, mixture, kind.shared_experts);
  if (mixture.routing.groups > 1) settings.require_flag("use_grouped_topk", true);
  return by_layer(sparse, plan_mixture(mixture), plan_gated_mlp(dense));
}

HyperSpec read_hyper_connections(const Settings& settings, const DecoderSpec& spec) {
  constexpr int kMaxRounds = 1024;
  const Settings completed = settings.with_defaults(R"({"hc_mult": 4, "hc_sinkhorn_iters": 20, "hc_eps": 1e-6})");
  const HyperForm form{.strands = completed.required_count("hc_mult", kMaxStrands),
                       .rounds = completed.required_count("hc_sinkhorn_iters", kMaxRounds),
                       .epsilon = completed.positive_float("hc_eps")};
  return {{.count = form.strands, .size = spec.hidden_size, .mixing = true}, form, spec.norm};
}

}  // namespace estafet
