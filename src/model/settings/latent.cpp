#include "model/settings/latent.h"

#include <algorithm>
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

std::string_view borrowing_key(const Settings& settings) {
  if (settings.has("indexer_types")) return "indexer_types";
  return settings.has("index_topk_pattern") ? "index_topk_pattern" : "index_topk_freq";
}

// The layers that would borrow their selection, in any of the four ways to say so.
LayerSet read_borrowing_layers(const Settings& settings, int layers) {
  const std::string_view key = settings.has("indexer_types") ? "indexer_types" : "index_topk_pattern";
  if (const std::vector<std::string> given = settings.texts(key); given.size() == 1 && given[0].starts_with('F')) {
    if (count_of(given[0]) < layers || given[0].find_first_not_of("FS") != std::string::npos) {
      settings.reject(key, fmt::format("it must have an F or an S for each of {} layers", layers));
    }
    LayerSet borrowing(layers);
    for (int layer = 0; layer < layers; ++layer) borrowing[layer] = given[0][layer] == 'S';
    return borrowing;
  }
  const int period = std::max(settings.integer("index_topk_freq").value_or(1), 1);
  const int64_t offset = settings.integer("index_skip_topk_offset").value_or(2);
  return choose_layers(settings, layers, {.key = key, .chosen = {"shared"}, .others = {"full"}},
                       [&](int layer) { return std::max<int64_t>(layer - offset + 1, 0) % period != 0; });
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

IndexedLayers read_indexed_layers(const Settings& settings, const LayerSet& attends, const MlaSpec& indexing) {
  const LayerSet borrows = read_borrowing_layers(settings, count_of(attends));
  MlaSpec borrowing = indexing;
  borrowing.borrows_selection = true;
  IndexedLayers layers{by_layer(borrows, plan_mla(borrowing), plan_mla(indexing))};
  bool indexed = false;
  for (int layer = 0; layer < count_of(attends); ++layer) {
    if (!attends[layer]) continue;
    if (borrows[layer] && !indexed) {
      settings.reject(borrowing_key(settings), fmt::format("no layer before layer {} has an indexer to share", layer));
    }
    indexed = true;
    if (!borrows[layer]) continue;
    layers.selection_columns = indexing.indexer.value().kept;
    layers.spare_tensors.push_back(fmt::format(".layers.{}.self_attn.indexer.", layer));
  }
  return layers;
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
  if (!any_layer(sparse)) return plan_mlp(dense);

  require_routing(settings, kind.routing.scoring);
  const bool corrected = kind.routing.scoring == Scoring::kSigmoid;
  MixtureSpec mixture = read_mixture(
      settings, spec,
      {.experts = kind.experts, .routing = kind.routing, .correction_bias = corrected, .gating = kind.gating});
  read_routing(settings, mixture);
  read_shared_experts(settings, mixture, kind.shared_experts);
  if (mixture.routing.groups > 1) settings.require_flag("use_grouped_topk", true);
  return by_layer(sparse, plan_mixture(mixture), plan_mlp(dense));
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
