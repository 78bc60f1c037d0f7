#pragma once

#include <optional>
#include <string>

#include "model/layers/feed_forward/mixture.h"

namespace estafet {

// An expert's two products, with all their outputs.
struct ExpertSources {
  LinearSource inner;  // the gate and the up part, or without a gate the latter alone
  LinearSource down;
};

// Finds a mixture's tensors in whichever spelling the checkpoint has. Ask once for each.
class MixtureTensors {
 public:
  // `layer` is at the layer.
  MixtureTensors(const Loader& layer, const MixtureSpec& spec);

  const Loader& block() const { return block_; }
  // Gives the experts' logits, and then the shared expert's gate if it has one.
  LinearSource router() const;
  TensorSource router_gains() const;
  TensorSource correction_bias() const;
  TensorSource token_table() const;
  TensorSource expert_factors() const;
  ExpertSources expert(int index) const;
  Loader shared_expert() const;

 private:
  // One projection of every expert.
  struct Stack {
    TensorSource weights;
    std::optional<TensorSource> biases;  // a row for each expert
    bool transposed = false;
  };

  bool gated() const { return spec_.activation == Activation::kNone; }
  Stack find_stack(const std::string& name, int outputs, int inputs, bool transposed) const;
  LinearSource take_from(const Stack& stack, int index) const;
  LinearSource split_gate_and_up(const LinearSource& fused) const;
  ExpertSources stacked_expert(int index) const;
  ExpertSources lone_expert(int index) const;

  MixtureSpec spec_;
  Loader layer_;
  Loader block_;
  std::optional<Stack> inner_stack_;  // both or neither
  std::optional<Stack> down_stack_;
};

}  // namespace estafet
