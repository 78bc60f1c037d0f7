#pragma once

#include <array>
#include <memory>
#include <vector>

#include "backend/recurrent_ops.h"
#include "model/layers/recurrent/convolution.h"

namespace estafet {

// Where a rank's heads lie among those of a recurrence. Ranks that outnumber the key heads share them.
struct OwnHeads {
  OwnHeads(const Loader& loader, const Recurrence& whole);

  Range heads;
  Range key_heads;
  Range key_channels;  // of the queries too
  Range value_channels;
};

struct RecurrentSources {
  std::array<ConvolutionSource, 3> convolutions;  // of the queries, keys and values of all ranks
  TensorSource log_rates;                         // these two for this rank's heads alone
  TensorSource step_biases;
};

// What the mixers with a state matrix have in common: queries, keys and values pass through a convolution and a SiLU,
// and then through the recurrence.
class RecurrentHeads {
 public:
  RecurrentHeads() = default;
  RecurrentHeads(const Loader& loader, const Recurrence& whole, const DecayForm& decay,
                 const RecurrentSources& sources);

  std::vector<PartShare> cache_parts() const;
  // Of this rank's queries, keys and values, which are the first columns of `projected`.
  int input_size() const { return 2 * shape_.key_heads * shape_.key_size + shape_.heads * shape_.value_size; }

  // These return a buffer for the heads of all ranks, with this rank's filled in.
  Tensor delta_rule(Pass& pass, Tensor projected, Tensor steps, Tensor strengths) const;
  Tensor scan(Pass& pass, Tensor projected, Tensor steps, const Values& skips) const;

 private:
  RecurrenceInput convolve(Pass& pass, Tensor projected, Tensor steps) const;
  Decay decay() const { return {decay_form_, log_rates_.get(), step_biases_.get()}; }
  int output_size() const { return state_.part.heads * shape_.value_size; }

  Recurrence shape_;
  PartShare state_;
  std::array<CausalConvolution, 3> convolutions_;
  DecayForm decay_form_;
  std::unique_ptr<Values> log_rates_;
  std::unique_ptr<Values> step_biases_;
};

}  // namespace estafet
