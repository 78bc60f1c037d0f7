#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/latent_ops.h"
#include "model/layers/layer.h"

namespace estafet {

// A Rotation that owns its norm and its rope. Either may be null.
struct HeadForm {
  int size = 0;
  std::unique_ptr<Norm> norm;
  std::shared_ptr<const Rope> rope;
  int first = 0;
  bool interleaved = false;

  Rotation rotation() const { return {size, norm.get(), rope.get(), first, interleaved}; }
};

struct LayerNorm {
  std::unique_ptr<Norm> gains;
  std::unique_ptr<Values> biases;
};

// Makes and stores the rows of a part that every rank holds: one for each token, or one for each group of tokens.
struct CachedRows {
  LatentPart part;
  std::unique_ptr<Linear> projection;   // a token's values, and then any gates
  std::optional<LayerNorm> layer_norm;  // of the values
  std::unique_ptr<Values> gate_biases;  // null without gates
  bool overlapping = false;
  HeadForm form;  // of the finished row

  void add_cache_parts(const Backend& backend, std::vector<PartShare>& shares) const;
  void write(Pass& pass, BlockInput input) const;
};

struct IndexerSpec {
  int hidden_size = 0;
  int query_rank = 0;  // the size of what the queries are made from
  int heads = 0;
  int head_size = 0;
  int kept = 0;              // groups
  int group_size = 1;        // the tokens that share a key
  bool gated = false;        // their average has learned weights
  bool interleaved = false;  // the rope turns neighbouring elements together

  LatentPart key_part(int layer) const { return {layer, "index-key", head_size, group_size}; }
};

// Chooses the groups of tokens that each token attends to, by small cached keys of its own. Every rank does all of it.
// It runs in two halves, as a Mixer does.
class Indexer {
 public:
  struct Queries {
    std::unique_ptr<Linear> projection;
    HeadForm form;
    std::unique_ptr<Linear> weights;  // of the heads; null if they count alike
  };

  Indexer(const Loader& loader, const IndexerSpec& spec, Queries queries, CachedRows keys);

  const CachedRows& keys() const { return keys_; }
  // Of each token: its queries, and then any weights.
  int carried_columns() const { return query_size() + (queries_.weights ? spec_.heads : 0); }

  void write_cache(Pass& pass, BlockInput input, BlockInput query_input, Tensor carried) const;
  // For LatentSource::selection.
  Tensor select(Pass& pass, Tensor carried) const;

 private:
  int query_size() const { return spec_.heads * spec_.head_size; }
  Tensor weights_in(Tensor carried) const {
    return carried.slice_columns(query_size(), carried.columns - query_size());
  }

  IndexerSpec spec_;
  Queries queries_;
  CachedRows keys_;
};

// With a weight for each head, from the projection `weights`.
Indexer::Queries load_weighted_queries(const Loader& loader, const IndexerSpec& spec, const std::string& name,
                                       const std::string& weights, HeadForm form);

// In these `loader` is at the indexer, and `rope` turns the start of each head, unless it is null.

// DeepSeek-V3.2's and GLM's: weighted heads, and keys that pass through a layer norm.
Indexer load_weighted_indexer(const Loader& loader, const IndexerSpec& spec, const std::shared_ptr<const Rope>& rope,
                              int layer);
// Qwen4's: a key is the mean of its group's, and queries and keys have RMS norms.
Indexer load_mean_indexer(const Loader& loader, const IndexerSpec& spec, const NormForm& norm,
                          const std::shared_ptr<const Rope>& rope, int layer);

}  // namespace estafet
