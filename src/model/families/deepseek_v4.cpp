#include "model/layers/attention/compressed_attention.h"
#include "model/settings/common.h"
#include "model/settings/latent.h"
#include "model/settings/mixture.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kDeepseekV4Defaults = R"({
  "head_dim": 512, "q_lora_rank": 1024, "sliding_window": 128, "o_groups": 8, "o_lora_rank": 1024,
  "index_n_heads": 64, "index_head_dim": 128, "index_topk": 512, "compress_rate_csa": 4, "compress_rate_hca": 128,
  "max_position_embeddings": 1048576})";
constexpr Routing kDeepseekV4Routing{
    .chosen = 6, .scoring = Scoring::kRootOfSoftplus, .normalize = true, .scale = 1.5F};

constexpr std::string_view kWindowOnly = "sliding_attention";
constexpr std::string_view kSparselyRead = "compressed_sparse_attention";
constexpr std::string_view kWhollyRead = "heavily_compressed_attention";

// In compress_ratios, 0, 4 and 128 only stand for the three types. The real ratios have keys of their own.
std::vector<std::string> read_v4_layer_types(const Settings& settings, int layers) {
  std::vector<std::string> types = read_layer_types(settings, layers, {kWindowOnly, kSparselyRead, kWhollyRead});
  if (!types.empty()) return types;
  const std::vector<int> ratios = read_layer_numbers(settings, layers, "compress_ratios");
  types.assign(layers, std::string(kWhollyRead));
  for (int layer = 0; layer < layers; ++layer) {
    const int usual = layer > 2 && layer % 2 == 1 ? 4 : 128;
    const int ratio = ratios.empty() ? usual : ratios[layer];
    if (ratio == 128) continue;
    if (ratio != 0 && ratio != 4) {
      settings.reject("compress_ratios", "only 0, 4 and 128 are supported", ErrorKind::kUnsupported);
    }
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

// save_pretrained writes one rope for the layers with compressed rows, and one for the others. Published files have a
// base for each and one scaling, which applies only to the former, and does not scale the cosines and sines.
RopeTable read_v4_rope(const ModelConfig& config, int head_size, bool compressed) {
  const Settings& settings = config.settings;
  const double share = settings.has("qk_rope_head_dim")
                           ? 1.0 * settings.required_count("qk_rope_head_dim", head_size) / head_size
                           : 0.125;
  RopeSettings rope = read_rope_settings(settings, compressed ? "compress" : "main");
  if (rope.for_one_type) return make_partial_rope(config, rope, head_size, share);

  const std::string_view theta_key = compressed ? "compress_rope_theta" : "rope_theta";
  rope.theta = settings.positive(theta_key).value_or(compressed ? 160000 : 10000);
  if (rope.theta <= 1) settings.reject(theta_key, "it must be greater than 1");
  rope.turned_share = read_turned_share(settings);
  if (!compressed) rope.scaling = RopeScaling::kNone;
  if (rope.scaling == RopeScaling::kYarn) rope.parameters = rope.parameters.with_defaults(R"({"attention_factor": 1})");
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
    attention.indexer = read_indexer(settings, spec.hidden_size, attention.rope.turned());
    attention.indexer->group_size = attention.tokens_per_row;
  }
  return attention;
}

// transformers ignores some of these keys. Each must have the value that matches what it does.
Plan<FeedForward> read_v4_experts(const Settings& settings, const DecoderSpec& spec) {
  require_silu(settings);
  settings.require_flag("mlp_bias", false);
  settings.require_flag("norm_topk_prob", true);
  for (const char* key : {"n_shared_experts", "n_group"}) settings.require_number(key, 1);
  for (const Settings& holder : {settings, settings.object("quantization_config").value_or(settings)}) {
    holder.require_text("expert_dtype", {"fp8", "fp4"});
  }
  MixtureSpec mixture =
      read_mixture(settings, spec, {.routing = kDeepseekV4Routing, .gating = read_swiglu_limit(settings)});
  read_routing(settings, mixture);
  mixture.shared_size = mixture.expert_size;

  const int hash_layers = settings.integer("num_hash_layers").value_or(3);
  const LayerNames names{.key = "mlp_layer_types", .chosen = {"hash_moe"}, .others = {"moe"}};
  const LayerSet hashed = choose_layers(settings, spec.layers, names, [&](int layer) { return layer < hash_layers; });
  MixtureSpec by_token = mixture;
  by_token.routed_token_ids = spec.vocabulary_size;
  mixture.correction_bias = true;
  return by_layer(hashed, plan_mixture(by_token), plan_mixture(mixture));
}

Blueprint describe_deepseek_v4(const ModelConfig& config) {
  const Settings& settings = config.settings;
  settings.require_flag("attention_bias", false);
  settings.require_number("num_key_value_heads", 1);
  DecoderSpec spec = read_decoder_spec(settings);
  const HyperSpec hyper = read_hyper_connections(settings, spec);
  spec.strands = hyper.strands;
  std::vector<Plan<Mixer>> mixers;
  mixers.reserve(spec.layers);
  for (const std::string& type : read_v4_layer_types(settings, spec.layers)) {
    mixers.push_back(plan_compressed_attention(read_v4_attention(config, spec, type)));
  }
  return {spec, plan_hyper_layer(hyper, {by_layer(mixers), read_v4_experts(settings, spec)}),
          [hyper](const Loader& loader) { return load_hyper_head(loader, hyper); }};
}

}  // namespace

std::vector<Family> deepseek_v4_families() { return {{"DeepseekV4ForCausalLM", "deepseek_v4", describe_deepseek_v4}}; }

}  // namespace estafet
