#pragma once

#include <memory>

#include "backend/latent_ops.h"
#include "model/layers/layer.h"
#include "model/layers/loader.h"

namespace estafet {

struct IndexerSpec {
  int hidden_size = 0;
  int query_rank = 0;  // the size of what the queries are made from
  int heads = 0;
  int head_size = 0;
  int kept = 0;  // tokens
};

// Chooses the tokens that each token attends to, by small cached keys of its own. Every rank does all of it. Its halves
// are a Mixer's.
class Indexer {
 public:
  // `loader` is at the indexer. `rope` turns the start of each head, unless it is null.
  Indexer(const Loader& loader, const IndexerSpec& spec, std::shared_ptr<const Rope> rope, int layer);

  const LatentPart& part() const { return keys_; }
  // Of each token: its queries, and then their weights.
  int carried_columns() const { return query_size() + spec_.heads; }

  void write_cache(Pass& pass, BlockInput input, BlockInput query_input, Tensor carried) const;
  // For LatentSource::selection.
  Tensor select(Pass& pass, Tensor carried) const;

 private:
  int query_size() const { return spec_.heads * spec_.head_size; }

  IndexerSpec spec_;
  LatentPart keys_;
  std::unique_ptr<Linear> query_;
  std::unique_ptr<Linear> key_;
  std::unique_ptr<Linear> weights_;
  std::unique_ptr<Norm> key_norm_;
  std::unique_ptr<Values> key_biases_;
  std::shared_ptr<const Rope> rope_;
};

}  // namespace estafet
