#include "model/layers/attention/block_indexer.h"

#include <string>

#include "backend/sparse_ops.h"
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

}  // namespace

BlockIndexer::BlockIndexer(const Loader& loader, const AttentionSpec& spec, Range own_kv_heads)
    : heads_(own_kv_heads.size()), head_size_(spec.index.head_size) {
  ESTAFET_CHECK(spec.head_norms && spec.rope);
  const BlockIndex& index = spec.index;
  loader.record(index.block_tokens, index.kept_blocks, index.local_blocks);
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

void BlockIndexer::write_cache(Pass& pass, const Attention& attention, BlockInput input, Tensor output) const {
  const Tensor keys = output.slice_columns(0, key_size());
  pass.backend().linear(*projection_, input.values, output, {.input_norm = input.norm});
  rotate(pass, *key_norm_, keys);
  rotate(pass, *query_norm_, output.slice_columns(key_size(), query_size()));
  pass.backend().sparse().write_index(attention, keys);
}

void BlockIndexer::rotate(Pass& pass, const Norm& norm, Tensor heads) const {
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

}  // namespace estafet
