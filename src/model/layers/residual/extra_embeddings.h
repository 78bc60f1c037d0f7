#pragma once

#include <memory>
#include <string>

#include "model/layers/layer.h"

namespace estafet {

// Adds a row of the table `name` to each token's embedding, by its position. Every tensor rank holds all of it.
std::unique_ptr<ResidualEntry> load_learned_positions(const Loader& loader, const std::string& name, int positions,
                                                      int hidden_size);

// Per-layer embeddings give each layer an input of its own for each token. The first stage makes them all, in columns
// behind the hidden state, so they cross pipeline stages and narrow to the output rows with it.
struct LayerEmbeddingSpec {
  int hidden_size = 0;
  int layers = 0;
  int size = 0;  // of one layer's input
  int table_rows = 0;
  NormForm norm;
  Gating gating;

  int columns() const { return layers * size; }
};

// Joins a token's row of a table with a projection of its embedding. `loader` is at the text model.
std::unique_ptr<ResidualEntry> load_layer_embeddings(const Loader& loader, const LayerEmbeddingSpec& spec);

// Runs `inner` on the hidden state, and then adds to that norm(projection(activation(gate(hidden)) * the input)).
std::unique_ptr<Layer> with_layer_embedding(const Loader& loader, const LayerEmbeddingSpec& spec, int layer,
                                            std::unique_ptr<Layer> inner);

}  // namespace estafet
