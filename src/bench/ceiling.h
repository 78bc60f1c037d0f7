#pragma once

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/roofline.h"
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

// The least time that a model's work can take on a machine, with weights and cache as `options` store them.
class Ceiling {
 public:
  Ceiling(const ModelShape& shape, const Roofline& machine, const CpuOptions& options);

  // Bound by arithmetic.
  double prefill_seconds(double tokens) const;
  // One token for each of `batch` sequences: bound by reading the weights and the cache, or by arithmetic.
  double step_seconds(double batch, double context) const;

 private:
  double layer_weights_;
  double output_weights_;
  double query_width_;  // summed over the layers
  double attention_flops_;
  double linear_ops_;
  double read_bytes_per_second_;
  double weight_bytes_ = 0;
  double kv_bytes_ = 0;  // of one token
};

}  // namespace estafet::bench
