#pragma once

#include <optional>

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

}  // namespace estafet
