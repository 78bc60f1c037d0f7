#include "bench/ceiling.h"

#include <algorithm>

namespace estafet::bench {

ModelShape read_model_shape(const Settings& config) {
  const int hidden = config.required_count("hidden_size");
  const int heads = config.required_count("num_attention_heads");
  ModelShape shape;
  shape.layers = config.required_count("num_hidden_layers");
  shape.hidden = hidden;
  shape.heads = heads;
  shape.kv_heads = config.count("num_key_value_heads").value_or(heads);
  shape.head_size = config.count("head_dim").value_or(hidden / heads);
  shape.feed_forward = config.required_count("intermediate_size");
  shape.vocabulary = config.required_count("vocab_size");
  return shape;
}

Roofline best_of(Roofline first, const Roofline& second) {
  first.float32_flops = std::max(first.float32_flops, second.float32_flops);
  first.bfloat16_flops = std::max(first.bfloat16_flops, second.bfloat16_flops);
  first.read_bytes_per_second = std::max(first.read_bytes_per_second, second.read_bytes_per_second);
  return first;
}

Ceiling::Ceiling(const ModelShape& shape, const Roofline& machine, DType dtype)
    : layer_weights_(shape.layers * shape.hidden *
                     (2 * (shape.heads + shape.kv_heads) * shape.head_size + 3 * shape.feed_forward)),
      output_weights_(shape.vocabulary * shape.hidden),
      query_width_(shape.layers * shape.heads * shape.head_size),
      kv_width_(shape.layers * 2 * shape.kv_heads * shape.head_size),
      flops_(dtype == DType::kFloat32 ? machine.float32_flops : machine.bfloat16_flops),
      elements_per_second_(machine.read_bytes_per_second / static_cast<double>(size_of(dtype))) {}

double Ceiling::prefill_seconds(double tokens) const {
  return (2 * layer_weights_ * tokens + 2 * query_width_ * tokens * tokens) / flops_;
}

double Ceiling::step_seconds(double batch, double context) const {
  const double weights = layer_weights_ + output_weights_;
  const double reading = (weights + batch * context * kv_width_) / elements_per_second_;
  const double arithmetic = batch * (2 * weights + 4 * query_width_ * context) / flops_;
  return std::max(reading, arithmetic);
}

}  // namespace estafet::bench
