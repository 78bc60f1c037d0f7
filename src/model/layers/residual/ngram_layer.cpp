#include "model/layers/residual/ngram_layer.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "backend/hyper_ops.h"
#include "base/error.h"
#include "model/layers/norms.h"
#include "model/layers/projection.h"
#include "model/layers/recurrent/convolution.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

// Looks up a row for each head, by the hash of the n-gram that ends at each token.
class NgramEmbedding {
 public:
  // `loader` is at the embedding.
  NgramEmbedding(const Loader& loader, NgramSpec spec, int layer);

  const PartShare& cache_part() const { return history_.cache_part(); }
  // For all of the step's tokens, with the heads side by side.
  Tensor run(Pass& pass, int tokens) const;

 private:
  void read_stored_hashing(const Loader& loader);
  NgramHash hash_of(int head) const;

  NgramSpec spec_;
  std::vector<int64_t> first_rows_;  // by head
  CausalConvolution history_;
  // Ranks divide the output's columns. Each holds all rows of the heads that overlap its share, so the tokens do not
  // decide which rank has work.
  int first_head_ = 0;
  std::vector<NgramHash> hashes_;
  Range held_;  // rows of the table
  std::unique_ptr<Linear> table_;
};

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

// An n-gram needs the tokens before a chunk, so they must be in the cache. A convolution's state is just its latest
// inputs, so this one takes token ids, and its channel c gives the id of c tokens ago.
CausalConvolution make_delays(const Loader& loader, int count, int layer) {
  const auto tap_of = [count](int64_t channel, int64_t tap) { return channel + tap + 1 == count ? 1.0F : 0.0F; };
  return {loader, {layer, "ngram_tokens", 1, count, count}, {0, 1}, {computed_source(count, count, tap_of)}};
}

NgramEmbedding::NgramEmbedding(const Loader& loader, NgramSpec spec, int layer)
    : spec_(std::move(spec)), first_rows_(spec_.head_rows.size()), history_(make_delays(loader, spec_.longest, layer)) {
  std::exclusive_scan(spec_.head_rows.begin(), spec_.head_rows.end(), first_rows_.begin(), int64_t{0});
  if (!loader.made_up()) read_stored_hashing(loader);
  loader.record(spec_.end_token);
  for (const int64_t multiplier : spec_.multipliers) loader.record(multiplier);
  for (const int64_t rows : spec_.head_rows) loader.record(rows);
  const Range columns = loader.sharding().tensor.share_of(spec_.size());
  first_head_ = columns.begin / spec_.head_size;
  hashes_.resize(std::max(ceil_div(columns.end, spec_.head_size) - first_head_, 1));
  held_ = {spec_.table_rows, 0};
  for (int index = 0; index < count_of(hashes_); ++index) {
    const NgramHash& hash = hashes_[index] = hash_of(first_head_ + index);
    held_ = {std::min(held_.begin, hash.first_row), std::max(held_.end, hash.first_row + hash.rows)};
  }
  table_ =
      loader.used_by(0).linear({.weights = {slice_rows(find_ngram_table(loader, spec_), held_)}, .sensitive = {0}});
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

NgramHash NgramEmbedding::hash_of(int head) const {
  static_assert(kMaxTaps <= kLongestNgram);
  NgramHash hash{.length = 2 + head / (count_of(first_rows_) / (spec_.longest - 1)),
                 .end_token = spec_.end_token,
                 .first_row = static_cast<int32_t>(first_rows_[head]),
                 .rows = static_cast<int32_t>(spec_.head_rows[head])};
  std::ranges::copy(spec_.multipliers, hash.multipliers);
  return hash;
}

// Before a sequence's start, an n-gram has end tokens, but a convolution's state has zeros. So ids go through the
// convolution less the end token's id, which makes the two agree. A float holds any such number exactly.
Tensor NgramEmbedding::run(Pass& pass, int tokens) const {
  Backend& backend = pass.backend();
  const Tensor repeated = pass.buffer(tokens, spec_.longest);
  const Tensor recent = pass.buffer(tokens, spec_.longest);
  const Tensor ids = pass.buffer(count_of(hashes_), tokens, DType::kInt32);
  const Tensor output = pass.buffer(tokens, spec_.size());
  backend.hyper().repeat_tokens(spec_.end_token, repeated);
  history_.run(pass, repeated, recent);
  backend.hyper().hash_ngrams(hashes_, recent, ids);
  for (int index = 0; index < ids.rows; ++index) {
    backend.look_up(*table_, held_, ids.slice_rows(index, 1),
                    output.slice_columns((first_head_ + index) * spec_.head_size, spec_.head_size));
  }
  pass.ranks().gather_columns(output);
  return output;
}

class NgramLayer final : public Layer {
 public:
  NgramLayer(const Loader& loader, const NgramLayerSpec& spec, int layer, std::unique_ptr<Layer> inner)
      : strands_(spec.strands),
        embedding_(loader.under("ple_embedding"), spec.ngrams, layer),
        key_(loader, "key_proj", strands_.width(), spec.ngrams.size()),
        value_(loader, "value_proj", strands_.size, spec.ngrams.size()),
        key_norm_(loader, "norm_key", strands_.count, strands_.size, spec.norm),
        query_norm_(loader, "norm_query", strands_.count, strands_.size, spec.norm),
        convolution_norm_(loader, "norm_conv", strands_.count, strands_.size, spec.norm),
        convolution_(loader, {layer, "ngram_inputs", 1, strands_.width(), spec.taps, spec.ngrams.longest, true}, {0, 1},
                     ConvolutionSource::find(loader, "conv1d", strands_.width(), spec.taps, /*bias=*/false)),
        inner_(std::move(inner)) {}

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    std::vector<PartShare> shares = inner_->cache_parts(backend);
    shares.insert(shares.end(), {embedding_.cache_part(), convolution_.cache_part()});
    return shares;
  }

  Tensor write_cache(Pass& pass, Tensor residual) const override {
    Backend& backend = pass.backend();
    const Tensor embedded = embedding_.run(pass, residual.rows);
    const Tensor wide = pass.buffer(residual.rows, strands_.width());
    const Tensor value = pass.buffer(residual.rows, strands_.size);
    key_.run(pass, {embedded}, {wide});
    value_.run(pass, {embedded}, {value});
    const Tensor gated = key_norm_.run(pass, wide);
    backend.hyper().gate_by_agreement(value, query_norm_.run(pass, residual), gated);
    convolution_.run(pass, convolution_norm_.run(pass, gated), wide);
    for (const Tensor term : {gated, wide}) backend.scale(term, 1, strands_.all(residual), /*accumulate=*/true);
    return inner_->write_cache(pass, residual);
  }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override { inner_->finish(pass, carried, residual); }

 private:
  Strands strands_;
  NgramEmbedding embedding_;
  Projection key_;
  Projection value_;
  GroupedNorm key_norm_;
  GroupedNorm query_norm_;
  GroupedNorm convolution_norm_;
  CausalConvolution convolution_;
  std::unique_ptr<Layer> inner_;
};

}  // namespace

Plan<Layer> plan_ngram_layer(const NgramLayerSpec& spec, const Plan<Layer>& inner) {
  return [spec, inner](const Loader& loader, int layer) {
    return std::make_unique<NgramLayer>(loader.under("ple"), spec, layer, inner(loader, layer));
  };
}

}  // namespace estafet
