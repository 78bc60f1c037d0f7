#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "model/drafters/head_network.h"
#include "model/layers/projection.h"

namespace estafet {

// EAGLE and MTP: a row joins a token's embedding to the state before it, and gives the state that guesses the next.
struct ChainedWeights {
  HeadVocabulary vocabulary;
  int hidden_size = 0;
  int first_layer = 0;  // the number of its first, among the cache's layers
  std::vector<int> tapped_layers;
  // Makes the head's states of the tapped ones, which it may overwrite.
  std::function<void(Pass& pass, Tensor tapped, Tensor states)> read_states;

  std::unique_ptr<Norm> embedding_norm;  // these two may be null
  std::unique_ptr<Norm> state_norm;
  // Makes the residual of [embedding, state]. Without it the first layer's attention reads that pair, and the residual
  // starts as the state.
  std::optional<Projection> join;
  bool starts_normed = false;  // as the state after its norm

  std::vector<std::unique_ptr<Layer>> layers;
  std::unique_ptr<Norm> final_norm;  // may be null
  bool feeds_back_normed = true;     // the next guess starts from the state after the final norm
};

// The model's last state, after its final norm.
void read_final_states(const HeadTarget& target, ChainedWeights& weights);

// The references keep the row of state i and token i + 1 at position i. Here it is at i + 1, so that a page depends on
// no token beyond it, and position 0 is never attended to. A rope sees only distances, so the guesses are the same.
std::unique_ptr<HeadNetwork> make_chained_head(ChainedWeights weights);

}  // namespace estafet
