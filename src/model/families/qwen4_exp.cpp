#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "backend/hyper_ops.h"
#include "base/hash.h"
#include "model/layers/residual/ngram_layer.h"
#include "model/layers/residual/strands.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/qwen.h"
#include "model/settings/recurrent.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kQwen4Defaults = R"({
  "hc_count": 4, "hc_lowrank": 320, "ngram_size": 3, "heads_per_ngram": 8, "ngram_vocab_size_base": 20000000,
  "make_ngram_vocab_size_divisible_by": 128, "split_ngram_parts": 512, "num_key_value_heads": 2,
  "num_experts_per_tok": 10, "max_position_embeddings": 32768})";

IndexerSpec read_qwen4_indexer(const Settings& settings, const AttentionSpec& attention) {
  settings.require_number("indexer_kv_heads", 1);
  IndexerSpec indexer{.hidden_size = attention.hidden_size,
                      .heads = settings.required_count("indexer_n_heads", kMaxHeads),
                      .head_size = read_index_head_size(settings, "indexer_head_dim", attention.rope.value().turned())};
  read_index_groups(settings, "indexer_budget", "indexer_compress_ratio", indexer);
  return indexer;
}

Plan<Mixer> read_qwen4_mixers(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  QwenMixers mixers =
      read_qwen_mixers(config, spec, 1, {"indexed_attention", "full_attention", "qwen_sparse_attention"});
  settings.require_text("output_gate_type", {"silu", "sigmoid"});
  if (settings.text("output_gate_type") == "sigmoid") mixers.delta_net.output_gate = GateKind::kSigmoid;
  if (any_layer(mixers.attends)) mixers.attention.group_index = read_qwen4_indexer(settings, mixers.attention);
  return mixers.plan();
}

constexpr int kMaxHeadsPerNgram = 64;
constexpr int kMaxNgramLayers = 64;
constexpr int kMaxNgramRows = 1 << 30;
constexpr int kMaxNgramPieces = 1 << 20;

int64_t next_prime(int64_t after) {
  for (int64_t candidate = std::max<int64_t>(after + 1, 2);; ++candidate) {
    int64_t divisor = 2;
    while (divisor * divisor <= candidate && candidate % divisor != 0) ++divisor;
    if (divisor * divisor > candidate) return candidate;
  }
}

// Odd numbers from SplitMix64, small enough that no token's product overflows. `index` counts the layers with n-grams.
std::vector<int64_t> draw_multipliers(const Settings& settings, const NgramSpec& ngrams, int64_t index) {
  constexpr uint64_t kSplitMixStep = 0x9e3779b97f4a7c15U;
  constexpr int64_t kSeedStep = 10007;
  const auto bound = static_cast<uint64_t>(std::numeric_limits<int64_t>::max() / ngrams.vocabulary_size / 2);
  auto state = static_cast<uint64_t>(settings.integer("seed").value_or(1234) + kSeedStep * index);
  std::vector<int64_t> multipliers(ngrams.longest);
  for (int64_t& multiplier : multipliers) {
    state += kSplitMixStep;
    multiplier = static_cast<int64_t>(2 * (mix64(state) % bound) + 1);
  }
  return multipliers;
}

// What is alike in all layers. `head_rows` has an entry for each head, which is still 0.
NgramSpec read_ngrams(const Settings& settings, const DecoderSpec& spec) {
  const std::vector<int> end_tokens =
      settings.integers(settings.has(kTextEndTokenKey) ? kTextEndTokenKey : "eos_token_id");
  if (end_tokens.empty() || end_tokens[0] < 0 || end_tokens[0] >= spec.vocabulary_size) {
    settings.reject("eos_token_id", "ple_layer_ids needs one in the vocabulary");
  }
  const int longest = read_taps(settings, "ngram_size", 3);
  const int heads = (longest - 1) * settings.required_count("heads_per_ngram", kMaxHeadsPerNgram);
  const int size =
      settings.has("ple_embed_dim") ? settings.required_count("ple_embed_dim", kMaxMlpSize) : spec.hidden_size;
  if (size % heads != 0) settings.reject("ple_embed_dim", fmt::format("the {} n-gram heads must divide it", heads));
  return {.vocabulary_size = spec.vocabulary_size,
          .longest = longest,
          .head_size = size / heads,
          .end_token = end_tokens[0],
          .head_rows = std::vector<int64_t>(heads),
          .shards = settings.required_count("split_ngram_parts", kMaxNgramPieces)};
}

// By layer, for those that ple_layer_ids names, counting from 1. Each head has a prime number of rows, and the primes
// follow one another through all heads of all these layers.
std::map<int, NgramSpec> read_ngram_layers(const Settings& settings, const DecoderSpec& spec) {
  std::map<int, NgramSpec> layers;
  for (const int id : settings.integers("ple_layer_ids")) {
    if (id < 1 || id > spec.layers) {
      settings.reject("ple_layer_ids", fmt::format("each must be from 1 to {}", spec.layers));
    }
    layers[id - 1] = read_ngrams(settings, spec);
  }
  if (count_of(layers) > kMaxNgramLayers) {
    settings.reject("ple_layer_ids", fmt::format("at most {} are supported", kMaxNgramLayers));
  }
  int64_t prime = settings.required_count("ngram_vocab_size_base") - 1;
  const int64_t multiple = settings.required_count("make_ngram_vocab_size_divisible_by", kMaxNgramPieces);
  for (int index = 0; auto& [layer, ngrams] : layers) {
    ngrams.multipliers = draw_multipliers(settings, ngrams, index++);
    for (int64_t& rows : ngrams.head_rows) rows = prime = next_prime(prime);
    const int64_t total = std::reduce(ngrams.head_rows.begin(), ngrams.head_rows.end());
    if (total > kMaxNgramRows) {
      settings.reject("ngram_vocab_size_base", fmt::format("a table may have at most {} rows", kMaxNgramRows));
    }
    ngrams.table_rows = static_cast<int>(round_up(total, multiple));
  }
  return layers;
}

Blueprint describe_qwen4_exp(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen4Defaults);
  const Settings& settings = config.settings;
  DecoderSpec spec = read_qwen_hybrid_spec(settings);
  const Strands strands{settings.required_count("hc_count", kMaxStrands), spec.hidden_size};
  const GatedConnectionSpec connection{strands, settings.required_count("hc_lowrank", kMaxRank), spec.norm};
  spec.strands = strands;
  spec.final_norm.clear();
  MixtureSpec mixture = read_qwen_mixture(settings, spec);
  mixture.routing.normalize = settings.flag("norm_topk_prob").value_or(true);

  const Plan<Layer> plain = plan_gated_layer(connection, {read_qwen4_mixers(config, spec), plan_mixture(mixture)});
  std::vector<Plan<Layer>> layers(spec.layers, plain);
  for (const auto& [layer, ngrams] : read_ngram_layers(settings, spec)) {
    layers[layer] =
        plan_ngram_layer({strands, ngrams, read_taps(settings, "ple_conv_kernel_size", 4), spec.norm}, plain);
  }
  return {spec, by_layer(layers), [connection](const Loader& loader) { return load_gated_head(loader, connection); }};
}

}  // namespace

std::vector<Family> qwen4_exp_families() {
  return {{"Qwen4ExpForCausalLM", "qwen4_exp_text", describe_qwen4_exp},
          {"Qwen4ExpForConditionalGeneration", "qwen4_exp", describe_qwen4_exp}};
}

}  // namespace estafet
