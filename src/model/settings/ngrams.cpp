#include "model/settings/ngrams.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/hash.h"
#include "model/settings/common.h"
#include "model/settings/recurrent.h"

namespace estafet {
namespace {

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

// What all layers' n-grams share, and the number of heads.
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

}  // namespace

// The heads of all the layers have successive primes of rows.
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

}  // namespace estafet
