#pragma once

#include "model/layers/residual/ngram_embedding.h"
#include "model/layers/residual/strands.h"

namespace estafet {

struct NgramLayerSpec {
  Strands strands;
  NgramSpec ngrams;
  int taps = 0;
  NormForm norm;
};

// A per-layer embedding. Before `inner` runs, each strand gains a value made from the token's n-grams, gated by how the
// strand agrees with a key, and a dilated convolution of that. Every rank holds its state.
Plan<Layer> plan_ngram_layer(const NgramLayerSpec& spec, const Plan<Layer>& inner);

}  // namespace estafet
