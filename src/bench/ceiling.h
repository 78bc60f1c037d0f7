#pragma once

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/roofline.h"
#include "model/cost.h"

namespace estafet::bench {

// The better of two readings of each ceiling. A low reading would flatter every share.
Roofline best_of(Roofline first, const Roofline& second);

// The least time that a model's work can take on a machine, with weights and cache as `options` store them.
class Ceiling {
 public:
  Ceiling(ModelCost cost, const Roofline& machine, const CpuOptions& options);

  // Bound by arithmetic.
  double prefill_seconds(double tokens) const;
  // One token for each of `batch` sequences: bound by reading the weights, the cache and the state, or by arithmetic.
  double step_seconds(double batch, double context) const;

 private:
  ModelCost cost_;
  double attention_flops_;
  double linear_ops_;
  double read_bytes_per_second_;
  double weight_bytes_;  // that one token reads
  double expert_weight_bytes_;
  double cached_value_bytes_;
};

}  // namespace estafet::bench
