#pragma once

#include <memory>
#include <optional>
#include <string>

#include "model/layers/attention/indexer.h"
#include "model/layers/layer.h"

namespace estafet {

struct MlaSpec {
  int hidden_size = 0;
  int heads = 0;
  int query_rank = 0;  // 0 if the queries come straight from the input
  int latent_size = 0;
  int own_key_size = 0;     // of the part of a head's key that is made from the latent
  int shared_key_size = 0;  // of the part that all heads share, which the rope turns; it may be 0
  int value_size = 0;
  float scale = 1;
  NormForm norm{.epsilon = 1e-6F};  // of the two low-rank vectors
  bool bias = false;                // of the projections into those, and of the output
  std::optional<RopeTable> rope;
  bool interleaved = false;            // the rope turns neighbouring elements together
  std::optional<IndexerSpec> indexer;  // it needs a query_rank
  bool borrows_selection = false;      // from an earlier layer's indexer, in place of loading its own
  bool attends_to_tail = false;        // a token also sees its own group of tokens, while that has no key
};

// Multi-head latent attention. The cache has only each token's latent and shared key, so a head's key projection is
// applied to its query, and its value projection to its result.
Plan<Mixer> plan_mla(const MlaSpec& spec);

struct LatentQuerySpec {
  int hidden_size = 0;
  int rank = 0;  // 0 if the queries come straight from the input
  int heads = 0;
  int head_size = 0;
  bool bias = false;  // of the projection into the low-rank vector
  std::string norm_name;
  NormForm norm;
};

// This rank's queries in latent or compressed attention. They are made from a normalised low-rank vector, from which
// any indexer makes its queries too.
class LatentQueries {
 public:
  LatentQueries() = default;
  // `loader` is at the attention block.
  LatentQueries(const Loader& loader, const LatentQuerySpec& spec, Range own_heads);

  // Also runs Indexer::write_cache(). The result is the mixer's `carried`: the queries, and then the indexer's.
  Tensor run(Pass& pass, BlockInput input, const Rotation& rotation, const std::optional<Indexer>& indexer) const;
  Tensor queries_in(Tensor carried) const { return carried.slice_columns(0, columns_); }
  Tensor index_queries_in(Tensor carried) const { return carried.slice_columns(columns_, carried.columns - columns_); }

 private:
  int rank_ = 0;
  int columns_ = 0;
  std::unique_ptr<Linear> down_;  // these two are null without a rank
  std::unique_ptr<Norm> norm_;
  std::unique_ptr<Linear> up_;
};

}  // namespace estafet
