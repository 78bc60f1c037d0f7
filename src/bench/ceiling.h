#pragma once

#include <optional>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/roofline.h"
#include "base/dtype.h"
#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "model/cost.h"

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

// The machine between two readings: the better of each peak, as a low one would flatter every share, and the mean of
// the typical bandwidths.
Roofline between(Roofline before, const Roofline& after);

// The least time that a model's work can take on a machine, with weights and cache as `options` store them. A
// CPU reads at its typical bandwidth, and a GPU, whose memory is its own, at its best.
class Ceiling {
 public:
  // `stored` is for weights that are held as they arrive.
  Ceiling(ModelCost cost, const Roofline& machine, const CpuOptions& options,
          const std::optional<StoredWeights>& stored = {});

  // Bound by arithmetic.
  double prefill_seconds(double tokens) const;
  // One token for each of `batch` sequences: bound by reading the weights, the cache and the state, or by arithmetic.
  double step_seconds(double batch, double context) const;

 private:
  ModelCost cost_;
  double attention_flops_;
  double layer_ops_;
  double head_ops_;
  double read_bytes_per_second_;
  double weight_bytes_ = 0;  // that one token reads
  double expert_weight_bytes_;
  double cached_value_bytes_;
};

}  // namespace estafet::bench
