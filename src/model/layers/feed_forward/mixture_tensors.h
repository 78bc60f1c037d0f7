#pragma once

#include <optional>
#include <string>

#include "model/layers/feed_forward/mixture.h"

namespace estafet {

struct ExpertSources {
  TensorSource gate;
  TensorSource up;
  TensorSource down;
};

// Finds a mixture's tensors in whichever spelling the checkpoint has. Ask once for each.
class MixtureTensors {
 public:
  // `layer` is at the layer.
  MixtureTensors(const Loader& layer, const MixtureSpec& spec);

  // Gives the experts' logits, and then the shared expert's gate if it has one.
  LinearSource router() const;
  TensorSource correction_bias() const;
  TensorSource token_table() const;
  ExpertSources expert(int index) const;
  Loader shared_expert() const;

 private:
  MixtureSpec spec_;
  Loader layer_;
  Loader block_;
  std::optional<TensorSource> fused_gate_and_up_;  // these have the rows of every expert
  std::optional<TensorSource> fused_down_;
};

}  // namespace estafet
