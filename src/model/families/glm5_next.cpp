#include <algorithm>
#include <limits>
#include <utility>

#include "model/family_settings.h"
#include "model/latent_settings.h"
#include "model/layers/hyper_connection.h"
#include "model/layers/kda.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kGlm5Defaults = R"({
  "rms_norm_eps": 1e-5, "first_k_dense_replace": 3, "linear_head_dim": 128, "linear_num_heads": 64,
  "linear_lower_bound": -5, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32, "index_kpool": 16})";
constexpr Routing kGlm5Routing{.scoring = Scoring::kSigmoid, .normalize = true, .scale = 2.5F};

enum class Glm5Mixer : uint8_t { kKda, kIndexing, kBorrowing };

KdaSpec read_glm5_kda(const Settings& settings, const DecoderSpec& spec) {
  constexpr float kSafeBound = -5;
  KdaSpec kda = read_kda(settings, spec.hidden_size, spec.norm.epsilon, {"gate_lower_bound", "safe_gate"});
  kda.flat_rates = true;
  const Settings nested = nested_kda_settings(settings);
  const bool inside = nested.has("gate_lower_bound") || nested.is_null("gate_lower_bound");
  const auto [holder, key] =
      inside ? std::pair(&nested, "gate_lower_bound") : std::pair(&settings, "linear_lower_bound");
  if (const std::optional<double> bound = holder->number(key)) {
    if (!(*bound <= 0 && *bound >= std::numeric_limits<float>::lowest()))
      holder->reject(key, "it must be finite and at most 0");
    kda.lowest_log_decay = static_cast<float>(*bound);
  } else if (settings.has("linear_attn_config") && nested.flag("safe_gate").value_or(true)) {
    kda.lowest_log_decay = kSafeBound;
  }
  return kda;
}

MlaSpec read_glm5_attention(const Settings& settings, const DecoderSpec& spec) {
  require_number(settings, "qk_rope_head_dim", 0);
  MlaSpec mla = read_mla(settings, spec);
  mla.norm = spec.norm;
  mla.attends_to_tail = settings.flag("index_kpool_always_select_tail").value_or(true);
  IndexerSpec& indexer = mla.indexer.emplace(read_indexer(settings, spec.hidden_size, 0));
  indexer.gated = true;
  read_index_groups(settings, "index_topk", "index_kpool", indexer);
  return mla;
}

// Whether each layer would borrow its selection, in any of the four ways to say so.
std::vector<bool> read_borrowing_layers(const Settings& settings, int layers) {
  const std::string_view key = settings.has("indexer_types") ? "indexer_types" : "index_topk_pattern";
  std::vector<bool> borrowing(layers);
  if (const std::vector<std::string> given = settings.texts(key); given.size() == 1 && given[0].starts_with('F')) {
    if (count_of(given[0]) < layers || given[0].find_first_not_of("FS") != std::string::npos) {
      settings.reject(key, fmt::format("it must have an F or an S for each of {} layers", layers));
    }
    for (int layer = 0; layer < layers; ++layer) borrowing[layer] = given[0][layer] == 'S';
    return borrowing;
  }
  const std::vector<std::string> types = read_layer_types(settings, layers, {"full", "shared"}, key);
  const int period = std::max(settings.integer("index_topk_freq").value_or(1), 1);
  const int64_t offset = settings.integer("index_skip_topk_offset").value_or(2);
  for (int layer = 0; layer < layers; ++layer) {
    borrowing[layer] =
        types.empty() ? std::max<int64_t>(layer - offset + 1, 0) % period != 0 : types[layer] == "shared";
  }
  return borrowing;
}

std::vector<Glm5Mixer> read_glm5_mixers(const Settings& settings, int layers) {
  const std::vector<std::string> types = read_layer_types(
      settings, layers, {"linear_attention", "indexed_attention", "full_attention", "deepseek_sparse_attention"});
  const std::vector<bool> borrowing = read_borrowing_layers(settings, layers);
  std::vector<Glm5Mixer> mixers(layers, Glm5Mixer::kKda);
  for (int layer = 0; layer < layers; ++layer) {
    if (types.empty() ? layer % 4 != 3 : types[layer] == "linear_attention") continue;
    if (borrowing[layer] && std::ranges::count(mixers, Glm5Mixer::kIndexing) == 0) {
      settings.reject("indexer_types", fmt::format("no layer before layer {} has an indexer to share", layer));
    }
    mixers[layer] = borrowing[layer] ? Glm5Mixer::kBorrowing : Glm5Mixer::kIndexing;
  }
  return mixers;
}

Blueprint describe_glm5_next(const ModelConfig& config) {
  const Settings settings = config.settings.with_defaults(kGlm5Defaults);
  for (const char* key : {"mhc", "mla_use_nope", "index_kpool_compress"}) require_flag(settings, key, true);
  DecoderSpec spec = read_decoder_spec(settings);
  const KdaSpec kda = read_glm5_kda(settings, spec);
  MlaSpec mla = read_glm5_attention(settings, spec);
  const std::vector<Glm5Mixer> mixers = read_glm5_mixers(settings, spec.layers);
  FeedForwardPlan plan = read_feed_forward_plan(settings, spec, kGlm5Routing, 1);
  plan.dense.gating = plan.mixture.gating = read_swiglu_limit(settings);
  HyperSpec hyper = read_hyper_connections(settings, spec.hidden_size, spec.norm);
  if (std::ranges::count(mixers, Glm5Mixer::kBorrowing) > 0) hyper.streams.selection_columns = mla.indexer.value().kept;
  spec.streams = hyper.streams;

  const auto load_layer = [=](const Loader& loader, int layer) mutable {
    const Loader block = loader.under("self_attn");
    mla.borrows_selection = mixers[layer] == Glm5Mixer::kBorrowing;
    auto mixer = mixers[layer] == Glm5Mixer::kKda ? load_kda(block, kda, layer) : load_mla(block, mla, layer);
    return load_hyper_layer(loader, hyper, std::move(mixer), plan.load(loader, layer));
  };
  return {spec, load_layer, [hyper](const Loader& /*loader*/) { return make_mean_connection(hyper.streams); }};
}

}  // namespace

std::vector<Family> glm5_next_families() {
  return {{"Glm5NextForConditionalGeneration", "glm5_next", describe_glm5_next},
          {"Glm5NextForCausalLM", "glm5_next_text", describe_glm5_next}};
}

}  // namespace estafet
