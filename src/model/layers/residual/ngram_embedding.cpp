#include "model/layers/residual/ngram_embedding.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <utility>

#include "base/error.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

TensorSource find_ngram_table(const Loader& loader, const NgramSpec& spec) {
  if (loader.has("ngram_embedding.weight")) {
    return loader.tensor("ngram_embedding.weight", {spec.table_rows, spec.head_size});
  }
  const int most = ceil_div(spec.table_rows, spec.shards);
  std::vector<TensorSource> shards;
  for (int first = 0; first < spec.table_rows; first += most) {
    const std::string name = fmt::format("ngram_embedding.shard_{}.weight", shards.size());
    shards.push_back(loader.tensor(name, {std::min(most, spec.table_rows - first), spec.head_size}));
    if (shards.back().dtype != shards.front().dtype) {
      fail(ErrorKind::kInvalid, "tensor {} has another dtype than the first shard of its table", name);
    }
  }
  return stack_rows(std::move(shards));
}

// A convolution whose channel c repeats the input of c tokens ago, so that its state keeps the latest tokens.
CausalConvolution make_delays(const Loader& loader, int count, int layer) {
  const auto tap_of = [count](int64_t channel, int64_t tap) { return channel + tap + 1 == count ? 1.0F : 0.0F; };
  return {loader, {layer, "ngram_tokens", 1, count, count}, {0, 1}, {computed_source(count, count, tap_of)}};
}

}  // namespace

NgramEmbedding::NgramEmbedding(const Loader& loader, NgramSpec spec, int layer)
    : spec_(std::move(spec)), first_rows_(spec_.head_rows.size()), history_(make_delays(loader, spec_.longest, layer)) {
  std::exclusive_scan(spec_.head_rows.begin(), spec_.head_rows.end(), first_rows_.begin(), int64_t{0});
  if (!loader.made_up()) read_stored_hashing(loader);
  loader.record(spec_.end_token);
  for (const int64_t multiplier : spec_.multipliers) loader.record(multiplier);
  for (const int64_t rows : spec_.head_rows) loader.record(rows);
  const Range own = loader.own_rows("ngram_embedding", spec_.table_rows).rows.front();
  table_ = loader.used_by(0).linear({.weights = {slice_rows(find_ngram_table(loader, spec_), own)}, .sensitive = {0}});
}

// What a checkpoint stores replaces what its configuration gives.
void NgramEmbedding::read_stored_hashing(const Loader& loader) {
  const auto replace = [&](std::string_view name, std::vector<int64_t>& values, int64_t limit) {
    if (loader.has(name)) values = loader.integers(name, {std::ssize(values)}, limit)(0, std::ssize(values));
  };
  replace("layer_multipliers", spec_.multipliers,
          std::numeric_limits<int64_t>::max() / std::max(spec_.vocabulary_size - 1, 1));
  replace("ngram_heads_vocab_sizes", spec_.head_rows, spec_.table_rows + 1);
  replace("ngram_heads_offsets", first_rows_, spec_.table_rows);
  for (int head = 0; head < count_of(first_rows_); ++head) {
    if (spec_.head_rows[head] > 0 && first_rows_[head] + spec_.head_rows[head] <= spec_.table_rows) continue;
    fail(ErrorKind::kInvalid,
         "ngram_heads_vocab_sizes and ngram_heads_offsets do not place head {} in a table of {} rows", head,
         spec_.table_rows);
  }
}

Tensor NgramEmbedding::run(Pass& pass) const {
  const std::vector<float> recent = recent_tokens(pass);
  std::vector<TokenId> rows(pass.backend().step_tokens().size());
  const Tensor output = pass.buffer(count_of(rows), spec_.size());
  for (int head = 0; head < count_of(first_rows_); ++head) {
    for (size_t token = 0; token < rows.size(); ++token) {
      rows[token] = row_of(std::span(recent).subspan(token * spec_.longest, spec_.longest), head);
    }
    pass.ranks().look_up(*table_, spec_.table_rows, rows,
                         output.slice_columns(head * spec_.head_size, spec_.head_size));
  }
  return output;
}

// For each token, its id and the ids before it. The end token's id is subtracted from each, so that the zeros of an
// empty state read as end tokens. Floats hold the ids exactly.
std::vector<float> NgramEmbedding::recent_tokens(Pass& pass) const {
  const std::span<const TokenId> tokens = pass.backend().step_tokens();
  std::vector<float> values;
  values.reserve(tokens.size() * spec_.longest);
  for (const TokenId token : tokens) {
    values.insert(values.end(), spec_.longest, static_cast<float>(token - spec_.end_token));
  }
  const Tensor repeated = pass.buffer(count_of(tokens), spec_.longest);
  const Tensor delayed = pass.buffer(count_of(tokens), spec_.longest);
  pass.backend().upload(values.data(), repeated);
  history_.run(pass, repeated, delayed);
  pass.backend().download(delayed, values.data());
  return values;
}

TokenId NgramEmbedding::row_of(std::span<const float> recent, int head) const {
  const int length = 2 + head / (count_of(first_rows_) / (spec_.longest - 1));
  uint64_t hash = 0;
  bool ended = false;
  for (int back = 0; back < length; ++back) {
    ended = ended || (back > 0 && recent[back] == 0);
    const auto token = static_cast<uint64_t>(spec_.end_token + (ended ? 0 : std::lround(recent[back])));
    hash ^= token * static_cast<uint64_t>(spec_.multipliers[back]);
  }
  return static_cast<TokenId>(first_rows_[head] + hash % static_cast<uint64_t>(spec_.head_rows[head]));
}

}  // namespace estafet
