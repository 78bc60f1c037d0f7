#pragma once

#include "base/dtype.h"
#include "checkpoint/config.h"
#include "checkpoint/weights.h"

namespace estafet::bench {

// Averages over the weights of some matrices.
struct WeightMix {
  double bytes = 0;  // with the scales
  // The shares that are multiplied as integers: of fewer than 8 bits, and of 8.
  double narrow_codes = 0;
  double byte_codes = 0;
};

struct StoredWeights {
  WeightMix layers;
  WeightMix head;
};

// How a checkpoint stores its matrices, where those that are not quantised count as `dtype`. Reads no matrix.
StoredWeights survey_stored_weights(const ModelConfig& config, Weights& weights, int vocabulary_size, DType dtype);

}  // namespace estafet::bench
