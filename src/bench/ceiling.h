#pragma once

#include "backend/cpu/roofline.h"
#include "base/dtype.h"
#include "checkpoint/settings.h"

namespace estafet::bench {

// The sizes of a dense transformer with gated feed-forward layers.
struct ModelShape {
  double layers = 0;
  double hidden = 0;
  double heads = 0;
  double kv_heads = 0;
  double head_size = 0;
  double feed_forward = 0;
  double vocabulary = 0;
};

ModelShape read_model_shape(const Settings& config);

// The better of two readings of each ceiling. A low reading would flatter every share.
Roofline best_of(Roofline first, const Roofline& second);

// The least time that a model's work can take on a machine, with weights and cache in `dtype`.
class Ceiling {
 public:
  Ceiling(const ModelShape& shape, const Roofline& machine, DType dtype);

  // Bound by arithmetic.
  double prefill_seconds(double tokens) const;
  // One token for each of `batch` sequences: bound by reading the weights and the cache, or by arithmetic.
  double step_seconds(double batch, double context) const;

 private:
  double layer_weights_;
  double output_weights_;
  // Summed over the layers.
  double query_width_;
  double kv_width_;
  double flops_;
  double elements_per_second_;
};

}  // namespace estafet::bench
