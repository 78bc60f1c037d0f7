#include "model/layers/attention/latent_queries.h"

#include "model/loading/sources.h"

namespace estafet {

LatentQueries::LatentQueries(const Loader& loader, const LatentQuerySpec& spec, Range own_heads)
    : rank_(spec.rank), columns_(own_heads.size() * spec.head_size) {
  if (rank_ > 0) {
    const RowSelection rows = all_rows(loader.spelling({"q_a_proj", "wq_a"}), rank_);
    down_ = loader.linear(loader.sources({rows}, spec.hidden_size, spec.bias));
    norm_ = loader.norm(spec.norm_name, rank_, spec.norm);
  }
  const RowSelection rows{rank_ > 0 ? loader.spelling({"q_b_proj", "wq_b"}) : "q_proj",
                          spec.heads * spec.head_size,
                          {elements_of(own_heads, spec.head_size)}};
  up_ = loader.linear(loader.sources({rows}, rank_ > 0 ? rank_ : spec.hidden_size));
}

Tensor LatentQueries::run(Pass& pass, BlockInput input, const Rotation& rotation,
                          const std::optional<Indexer>& indexer) const {
  Backend& backend = pass.backend();
  const int tokens = input.values.rows;
  BlockInput source = input;
  if (rank_ > 0) {
    source = {pass.buffer(tokens, rank_), norm_.get()};
    backend.linear(*down_, input.values, source.values, {.input_norm = input.norm});
  }
  const Tensor carried = pass.buffer(tokens, columns_ + (indexer ? indexer->carried_columns() : 0));
  backend.linear(*up_, source.values, queries_in(carried), {.input_norm = source.norm});
  backend.rotate(rotation, queries_in(carried));
  if (indexer) indexer->write_cache(pass, input, source, index_queries_in(carried));
  return carried;
}

}  // namespace estafet
