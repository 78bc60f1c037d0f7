#include "model/layers/indexer.h"

#include <utility>

namespace estafet {

Indexer::Indexer(const Loader& loader, const IndexerSpec& spec, std::shared_ptr<const Rope> rope, int layer)
    : spec_(spec), keys_{layer, "index-key", spec.head_size}, rope_(std::move(rope)) {
  constexpr NormForm kKeyNorm{.epsilon = 1e-6F};
  const int size = spec.head_size;
  loader.record(spec.kept);
  loader.cost().contexts.push_back({static_cast<double>(query_size()), static_cast<double>(size)});

  query_ = loader.linear(loader.sources({{"wq_b", query_size(), {{0, query_size()}}}}, spec.query_rank, false));
  key_ = loader.linear(loader.sources({{"wk", size, {{0, size}}, /*sensitive=*/true}}, spec.hidden_size, false));
  LinearSource weights = loader.sources({{"weights_proj", spec.heads, {{0, spec.heads}}}}, spec.hidden_size, false);
  weights.exact = true;
  weights_ = loader.linear(weights);
  key_norm_ = loader.norm("k_norm", size, kKeyNorm);
  key_biases_ = loader.values(loader.tensor("k_norm.bias", {size}));
}

// The model also multiplies all scores by a positive constant, which changes no choice.
void Indexer::write_cache(Pass& pass, BlockInput input, BlockInput query_input, Tensor carried) const {
  Backend& backend = pass.backend();
  const Rotation rotation{.head_size = spec_.head_size, .rope = rope_.get()};
  const Tensor queries = carried.slice_columns(0, query_size());
  backend.linear(*query_, query_input.values, queries, {.input_norm = query_input.norm});
  backend.rotate(rotation, queries);
  backend.linear(*weights_, input.values, carried.slice_columns(query_size(), spec_.heads), {.input_norm = input.norm});

  const Tensor keys = pass.buffer(carried.rows, spec_.head_size);
  backend.linear(*key_, input.values, keys, {.input_norm = input.norm});
  backend.latent().center_and_normalize(*key_norm_, *key_biases_, keys);
  backend.rotate(rotation, keys);
  backend.latent().write(keys_, keys);
}

Tensor Indexer::select(Pass& pass, Tensor carried) const {
  const Tensor selection = pass.buffer(carried.rows, spec_.kept);
  pass.backend().latent().select(keys_, pass.rows(), carried.slice_columns(0, query_size()),
                                 carried.slice_columns(query_size(), spec_.heads), selection);
  return selection;
}

}  // namespace estafet
