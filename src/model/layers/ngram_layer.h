#pragma once

#include <memory>

#include "model/layers/ngram_embedding.h"
#include "model/layers/streams.h"

namespace estafet {

struct NgramLayerSpec {
  Streams streams;
  NgramSpec ngrams;
  int taps = 0;
  NormForm norm;
};

// A per-layer embedding. Before `inner` runs, each stream gains a value made from the token's n-grams, gated by how the
// stream agrees with a key, and a dilated convolution of that. Every rank holds its state. `loader` is at the
// embedding.
std::unique_ptr<Layer> load_ngram_layer(const Loader& loader, const NgramLayerSpec& spec, int layer,
                                        std::unique_ptr<Layer> inner);

}  // namespace estafet
