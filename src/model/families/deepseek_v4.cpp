#include <utility>

#include "model/family_settings.h"
#include "model/latent_settings.h"
#include "model/layers/compressed_attention.h"
#include "model/layers/hyper_connection.h"
#include "model/mixture_settings.h"
#include "model/partial_rope.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kDeepseekV4Defaults = R"({
  "head_dim": 512, "q_lora_rank": 1024, "sliding_window": 128, "o_groups": 8, "o_lora_rank": 1024,
  "index_n_heads": 64, "index_head_dim": 128, "index_topk": 512, "compress_rope_theta": 160000,
  "compress_rate_csa": 4, "compress_rate_hca": 128})";
constexpr Routing kDeepseekV4Routing{.scoring = Scoring::kRootOfSoftplus, .normalize = true, .scale = 1.5F};

constexpr std::string_view kWindowOnly = "sliding_attention";
constexpr std::string_view kSparselyRead = "compressed_sparse_attention";
constexpr std::string_view kWhollyRead = "heavily_compressed_attention";

// compress_ratios only names the types, whatever their rates are.
std::vector<std::string> read_v4_layer_types(const Settings& settings, int layers) {
  std::vector<std::string> types = read_layer_types(settings, layers, {kWindowOnly, kSparselyRead, kWhollyRead});
  if (!types.empty()) return types;
  const std::vector<int> ratios = settings.integers("compress_ratios");
  if (settings.has("compress_ratios") && count_of(ratios) < layers) {
    settings.reject("compress_ratios", fmt::format("num_hidden_layers is {}", layers));
  }
  types.assign(layers, std::string(kWhollyRead));
  for (int layer = 0; layer < layers; ++layer) {
    const int usual = layer > 2 && layer % 2 == 1 ? 4 : 128;
    const int ratio = ratios.empty() ? usual : ratios[layer];
    if (ratio == 128) continue;
    if (ratio != 0 && ratio != 4)
      settings.reject("compress_ratios", "only 0, 4 and 128 are supported", ErrorKind::kUnsupported);
    types[layer] = ratio == 0 ? kWindowOnly : kSparselyRead;
  }
  return types;
}

int read_compression_rate(const ModelConfig& given, const Settings& completed, std::string_view type) {
  const std::string_view key = type == kSparselyRead ? "compress_rate_csa" : "compress_rate_hca";
  const std::optional<Settings> rates = completed.object("compress_rates");
  if (rates && !given.settings.has(key)) return rates->required_count(type, kMaxGroupSize);
  return completed.required_count(key, kMaxGroupSize);
}

// Unless there is a rope for each, scaling is of the layers with compressed rows alone, and leaves the amplitude at 1.
RopeTable read_v4_rope(const ModelConfig& config, int head_size, bool compressed) {
  const Settings& settings = config.settings;
  const double share = settings.has("qk_rope_head_dim")
                           ? 1.0 * settings.required_count("qk_rope_head_dim", head_size) / head_size
                           : 0.125;
  RopeSettings rope = read_rope_settings(settings, compressed ? "compress" : "main");
  const std::optional<Settings> all = settings.object("rope_parameters");
  if (all && all->has("main") && !settings.has("rope_scaling"))
    return make_partial_rope(config, rope, head_size, share);
  if (compressed) {
    rope.theta = settings.required_positive("compress_rope_theta");
    if (rope.theta <= 1) settings.reject("compress_rope_theta", "it must be greater than 1");
    if (rope.scaling == RopeScaling::kYarn)
      rope.parameters = rope.parameters.with_defaults(R"({"attention_factor": 1})");
  } else {
    rope.scaling = RopeScaling::kNone;
  }
  return make_partial_rope(config, rope, head_size, share);
}

CompressedAttentionSpec read_v4_attention(const ModelConfig& given, const DecoderSpec& spec, std::string_view type) {
  const ModelConfig config = with_defaults(given, kDeepseekV4Defaults);
  const Settings& settings = config.settings;
  CompressedAttentionSpec attention{.hidden_size = spec.hidden_size,
                                    .heads = settings.required_count("num_attention_heads", kMaxHeads),
                                    .head_size = settings.required_count("head_dim", kMaxHeadSize),
                                    .query_rank = settings.required_count("q_lora_rank", kMaxRank),
                                    .window = settings.required_count("sliding_window"),
                                    .output_groups = settings.required_count("o_groups", kMaxHeads),
                                    .output_rank = settings.required_count("o_lora_rank", kMaxRank),
                                    .norm = spec.norm};
  if (const int elements = attention.heads * attention.head_size; elements % attention.output_groups != 0) {
    settings.reject("o_groups", fmt::format("it must divide the {} elements of the heads", elements));
  }
  attention.rope = read_v4_rope(config, attention.head_size, type != kWindowOnly);
  if (type != kWindowOnly) attention.tokens_per_row = read_compression_rate(given, settings, type);
  if (type == kSparselyRead) {
    const int turned = 2 * count_of(attention.rope.inverse_frequencies);
    attention.indexer.emplace(read_indexer(settings, spec.hidden_size, turned)).group_size = attention.tokens_per_row;
  }
  return attention;
}

// Of the values that transformers does not read, only those that it acts as if it had are accepted.
MixtureSpec read_v4_mixture(const Settings& settings, const DecoderSpec& spec) {
  require_silu(settings);
  require_flag(settings, "mlp_bias", false);
  require_flag(settings, "norm_topk_prob", true);
  for (const char* key : {"n_shared_experts", "n_group"}) require_number(settings, key, 1);
  for (const Settings& holder : {settings, settings.object("quantization_config").value_or(settings)}) {
    require_text(holder, "expert_dtype", {"fp8"});
  }
  MixtureSpec mixture =
      read_mixture(settings, spec, {.routing = kDeepseekV4Routing, .gating = read_swiglu_limit(settings)});
  read_routing(settings, mixture);
  mixture.shared_size = mixture.expert_size;
  return mixture;
}

Blueprint describe_deepseek_v4(const ModelConfig& config) {
  const Settings& settings = config.settings;
  require_flag(settings, "attention_bias", false);
  require_number(settings, "num_key_value_heads", 1);
  DecoderSpec spec = read_decoder_spec(settings);
  const HyperSpec hyper = read_hyper_connections(settings, spec.hidden_size, spec.norm);
  spec.streams = hyper.streams;
  std::vector<CompressedAttentionSpec> attentions;
  attentions.reserve(spec.layers);
  for (const std::string& type : read_v4_layer_types(settings, spec.layers)) {
    attentions.push_back(read_v4_attention(config, spec, type));
  }
  const auto routers = read_layer_types(settings, spec.layers, {"hash_moe", "moe"}, "mlp_layer_types");
  const int hash_layers = settings.integer("num_hash_layers").value_or(3);

  const auto load_layer = [=, mixture = read_v4_mixture(settings, spec)](const Loader& loader, int layer) mutable {
    const bool hashed = routers.empty() ? layer < hash_layers : routers[layer] == "hash_moe";
    mixture.routed_token_ids = hashed ? spec.vocabulary_size : 0;
    mixture.correction_bias = !hashed;
    const Loader block = loader.under(loader.has("self_attn.sinks") ? "self_attn" : "attn");
    auto mixer = load_compressed_attention(block, attentions[layer], layer);
    return load_hyper_layer(loader, hyper, std::move(mixer), load_mixture(loader, mixture));
  };
  return {spec, load_layer, [hyper](const Loader& loader) { return load_hyper_head(loader, hyper); }};
}

}  // namespace

std::vector<Family> deepseek_v4_families() { return {{"DeepseekV4ForCausalLM", "deepseek_v4", describe_deepseek_v4}}; }

}  // namespace estafet
