#include <limits>
#include <utility>

#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/latent.h"
#include "model/settings/recurrent.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kGlm5Defaults = R"({
  "rms_norm_eps": 1e-5, "first_k_dense_replace": 3, "linear_head_dim": 128, "linear_num_heads": 64, "q_lora_rank": 1536,
  "linear_lower_bound": -5, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32, "index_kpool": 16})";
constexpr Routing kGlm5Routing{.chosen = 8, .scoring = Scoring::kSigmoid, .normalize = true, .scale = 2.5F};

KdaSpec read_glm5_kda(const Settings& settings, const DecoderSpec& spec) {
  constexpr float kSafeBound = -5;
  KdaSpec kda = read_kda(settings, spec, {"gate_lower_bound", "safe_gate"});
  kda.flat_rates = true;
  const Settings nested = nested_kda_settings(settings);
  const bool inside = nested.has("gate_lower_bound") || nested.is_null("gate_lower_bound");
  const auto [holder, key] =
      inside ? std::pair(&nested, "gate_lower_bound") : std::pair(&settings, "linear_lower_bound");
  if (const std::optional<double> bound = holder->number(key)) {
    if (!(*bound <= 0 && *bound >= std::numeric_limits<float>::lowest())) {
      holder->reject(key, "it must be finite and at most 0");
    }
    kda.lowest_log_decay = static_cast<float>(*bound);
  } else if (settings.has("linear_attn_config") && nested.flag("safe_gate").value_or(true)) {
    kda.lowest_log_decay = kSafeBound;
  }
  return kda;
}

MlaSpec read_glm5_attention(const Settings& settings, const DecoderSpec& spec) {
  settings.require_number("qk_rope_head_dim", 0);
  MlaSpec mla = read_mla(settings, spec);
  mla.norm = spec.norm;
  mla.attends_to_tail = settings.flag("index_kpool_always_select_tail").value_or(true);
  IndexerSpec& indexer = mla.indexer.emplace(read_indexer(settings, spec.hidden_size, 0));
  indexer.gated = true;
  read_index_groups(settings, "index_topk", "index_kpool", indexer);
  return mla;
}

// Makes room in `strands` for a selection that some layer borrows.
Plan<Mixer> read_glm5_mixers(const Settings& settings, const DecoderSpec& spec, Strands& strands) {
  const LayerNames names{.chosen = {"indexed_attention", "full_attention", "deepseek_sparse_attention"},
                         .others = {"linear_attention"}};
  const LayerSet attends = choose_layers(settings, spec.layers, names, [](int layer) { return layer % 4 == 3; });
  const IndexedLayers indexed = read_indexed_layers(settings, attends, read_glm5_attention(settings, spec));
  strands.selection_columns = indexed.selection_columns;
  return by_layer(attends, indexed.plan, plan_kda(read_glm5_kda(settings, spec)));
}

Blueprint describe_glm5_next(const ModelConfig& config) {
  const Settings settings = config.settings.with_defaults(kGlm5Defaults);
  for (const char* key : {"mhc", "mla_use_nope", "index_kpool_compress"}) settings.require_flag(key, true);
  DecoderSpec spec = read_decoder_spec(settings);
  HyperSpec hyper = read_hyper_connections(settings, spec);
  const FeedForwardKind experts{.routing = kGlm5Routing, .gating = read_swiglu_limit(settings)};
  const BlockPlans plans{read_glm5_mixers(settings, spec, hyper.strands),
                         read_deepseek_feed_forward(settings, spec, experts)};
  spec.strands = hyper.strands;
  return {spec, plan_hyper_layer(hyper, plans),
          [hyper](const Loader& /*loader*/) { return make_mean_connection(hyper.strands); }};
}

}  // namespace

std::vector<Family> glm5_next_families() {
  return {{"Glm5NextForConditionalGeneration", "glm5_next", describe_glm5_next},
          {"Glm5NextForCausalLM", "glm5_next_text", describe_glm5_next}};
}

}  // namespace estafet
