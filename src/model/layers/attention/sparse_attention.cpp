#include "model/layers/attention/sparse_attention.h"

#include <algorithm>
#include <string>
#include <utility>

#include "backend/attention.h"
#include "base/error.h"
#include "base/types.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

// The frequencies of these elements of a head.
RopeTable frequencies_of(const RopeTable& rope, Range elements) {
  RopeTable part{.scale = rope.scale};
  part.inverse_frequencies.reserve(elements.size());
  for (int i = elements.begin; i < elements.end; ++i) {
    part.inverse_frequencies.push_back(rope.inverse_frequencies[i % count_of(rope.inverse_frequencies)]);
  }
  return part;
}

// Picks blocks of tokens for each KV head. A rank has the index queries of its own KV heads, and all the keys.
class BlockSparse final : public SparseAttention {
 public:
  BlockSparse(const Loader& loader, const AttentionSpec& spec, Range own_kv_heads);

  int most_tokens() const override { return most_tokens_; }
  int columns() const override { return head_size_ + query_columns(); }
  int query_columns() const override { return heads_ * head_size_; }

  void write_cache(Pass& pass, const Attention& shape, BlockInput input, Tensor output) const override;
  void attend(Pass& pass, const Attention& shape, Tensor index_queries, Tensor queries, Tensor output) const override {
    pass.backend().sparse().attend(shape, pass.rows(), index_queries, queries, output);
  }

 private:
  void rotate(Pass& pass, const Norm& norm, Tensor heads) const;

  int heads_;
  int head_size_;
  int most_tokens_;
  std::unique_ptr<Linear> projection_;
  std::unique_ptr<Norm> query_norm_;
  std::unique_ptr<Norm> key_norm_;
  std::shared_ptr<const Rope> rope_;
  std::shared_ptr<const Rope> second_half_rope_;  // null unless a head's second half turns by other angles
};

BlockSparse::BlockSparse(const Loader& loader, const AttentionSpec& spec, Range own_kv_heads)
    : heads_(own_kv_heads.size()),
      head_size_(spec.index.head_size),
      most_tokens_(spec.index.kept_blocks * spec.index.block_tokens) {
  ESTAFET_CHECK(spec.head_norms && spec.rope);
  const BlockIndex& index = spec.index;
  loader.record(index.block_tokens, index.kept_blocks, index.local_blocks);
  loader.cost().add_mixer(int64_t{2} * columns());
  loader.cost().contexts.push_back({1.0 * spec.kv_heads * head_size_, 1.0 * head_size_});

  const std::string prefix = loader.spelling({"index_", "indexer."}, "q_proj.weight");
  const RowSelection key = all_rows(prefix + "k_proj", head_size_, /*sensitive=*/true);
  const RowSelection queries{
      prefix + "q_proj", spec.kv_heads * head_size_, {elements_of(own_kv_heads, head_size_)}, /*sensitive=*/true};
  projection_ = loader.linear(loader.sources({key, queries}, spec.hidden_size));
  query_norm_ = loader.norm(prefix + "q_norm", head_size_, *spec.head_norms);
  key_norm_ = loader.norm(prefix + "k_norm", head_size_, *spec.head_norms);

  // transformers cuts the cosines and sines to a narrower head, and then pairs that head's own halves.
  const int half = head_size_ / 2;
  const bool narrow = half < count_of(spec.rope->inverse_frequencies);
  rope_ = loader.rope(narrow ? frequencies_of(*spec.rope, {0, half}) : *spec.rope);
  if (narrow) second_half_rope_ = loader.rope(frequencies_of(*spec.rope, {half, head_size_}));
}

void BlockSparse::write_cache(Pass& pass, const Attention& shape, BlockInput input, Tensor output) const {
  const Tensor keys = output.slice_columns(0, head_size_);
  pass.backend().linear(*projection_, input.values, output, {.input_norm = input.norm});
  rotate(pass, *key_norm_, keys);
  rotate(pass, *query_norm_, output.slice_columns(head_size_, query_columns()));
  pass.backend().sparse().write_index(shape, keys);
}

void BlockSparse::rotate(Pass& pass, const Norm& norm, Tensor heads) const {
  Backend& backend = pass.backend();
  if (!second_half_rope_) {
    backend.rotate({head_size_, &norm, rope_.get()}, heads);
    return;
  }
  const Tensor other = pass.buffer(heads.rows, heads.columns);
  backend.scale(heads, 1, other, /*accumulate=*/false);
  backend.rotate({head_size_, &norm, rope_.get()}, heads);
  backend.rotate({head_size_, &norm, second_half_rope_.get()}, other);
  const int half = head_size_ / 2;
  for (int column = half; column < heads.columns; column += head_size_) {
    backend.scale(other.slice_columns(column, half), 1, heads.slice_columns(column, half), /*accumulate=*/false);
  }
}

// Picks groups of tokens for all heads at once.
class GroupSparse final : public SparseAttention {
 public:
  GroupSparse(Indexer indexer, const IndexerSpec& spec) : indexer_(std::move(indexer)), spec_(spec) {}

  int most_tokens() const override { return spec_.kept * spec_.group_size; }
  int columns() const override { return indexer_.carried_columns(); }
  int query_columns() const override { return indexer_.carried_columns(); }

  void add_cache_parts(const Backend& backend, std::vector<PartShare>& shares) const override {
    indexer_.keys().add_cache_parts(backend, shares);
  }

  void write_cache(Pass& pass, const Attention& /*shape*/, BlockInput input, Tensor output) const override {
    indexer_.write_cache(pass, input, input, output);
  }

  void attend(Pass& pass, const Attention& shape, Tensor index_queries, Tensor queries, Tensor output) const override {
    pass.backend().sparse().attend_groups(shape, pass.rows(), indexer_.select(pass, index_queries), spec_.group_size,
                                          queries, output);
  }

 private:
  Indexer indexer_;
  IndexerSpec spec_;
};

}  // namespace

std::unique_ptr<SparseAttention> load_sparse_attention(const Loader& loader, const AttentionSpec& spec,
                                                       Range own_kv_heads, const std::shared_ptr<const Rope>& rope,
                                                       int layer) {
  if (spec.index.head_size == 0 && !spec.group_index) return nullptr;
  loader.require_at_most(&Capabilities::most_index_elements, std::max(spec.index.head_size, spec.head_size),
                         "sparse attention heads");
  if (spec.index.head_size > 0) return std::make_unique<BlockSparse>(loader, spec, own_kv_heads);
  return std::make_unique<GroupSparse>(
      load_mean_indexer(loader.under("indexer"), *spec.group_index, spec.head_norms.value(), rope, layer),
      *spec.group_index);
}

}  // namespace estafet
