#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "model/layers/feed_forward/mixture_tensors.h"

namespace estafet {

// The routed experts of one layer, as far as this rank holds them: its columns of each, or some of them whole.
class ExpertSet {
 public:
  ExpertSet(const Loader& loader, const MixtureSpec& spec, const MixtureTensors& tensors);

  // The weighted sum of each token's experts. Every rank of the tensor or expert group must call it, even with no rows.
  void run(Pass& pass, Tensor input, const Choices& choices, BlockOutput output) const;

 private:
  void run_divided(Pass& pass, Tensor input, const Choices& choices, BlockOutput output) const;
  void run_spread(Pass& pass, Tensor input, const Choices& choices, BlockOutput output) const;
  // Replaces each row with the result of one of this rank's experts.
  void apply_held(Pass& pass, Tensor experts, Tensor rows) const;
  std::optional<Tensor> input_weights(Tensor weights) const;
  std::optional<Tensor> result_weights(Tensor weights) const;

  int experts_;
  int expert_size_;
  bool weighs_inputs_;
  std::vector<std::unique_ptr<Linear>> inner_;
  std::vector<std::unique_ptr<Linear>> down_;
};

}  // namespace estafet
