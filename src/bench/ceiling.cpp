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
  first.int8_ops = std::max(first.int8_ops, second.int8_ops);
  first.int4_ops = std::max(first.int4_ops, second.int4_ops);
  first.read_bytes_per_second = std::max(first.read_bytes_per_second, second.read_bytes_per_second);
  return first;
}

Ceiling::Ceiling(const ModelShape& shape, const Roofline& machine, const CpuOptions& options)
    : layer_weights_(shape.layers * shape.hidden *
                     (2 * (shape.heads + shape.kv_heads) * shape.head_size + 3 * shape.feed_forward)),
      output_weights_(shape.vocabulary * shape.hidden),
      query_width_(shape.layers * shape.heads * shape.head_size),
      attention_flops_(options.dtype == DType::kFloat32 ? machine.float32_flops : machine.bfloat16_flops),
      linear_ops_(attention_flops_),
      read_bytes_per_second_(machine.read_bytes_per_second) {
  const double value_width = shape.layers * shape.kv_heads * shape.head_size;
  kv_bytes_ = 2 * value_width * (options.float8_cache ? 1 : static_cast<double>(size_of(options.dtype)));
  const double value_weights = value_width * shape.hidden;
  weight_bytes_ = (layer_weights_ - value_weights) * bytes_per_weight(options, /*sensitive=*/false) +
                  (output_weights_ + value_weights) * bytes_per_weight(options, /*sensitive=*/true);
  if (options.quantization != Quantization::kNone && options.dtype != DType::kFloat32) {
    linear_ops_ = options.quantization == Quantization::kInt4 ? machine.int4_ops : machine.int8_ops;
  }
}

double Ceiling::prefill_seconds(double tokens) const {
  return 2 * layer_weights_ * tokens / linear_ops_ + 2 * query_width_ * tokens * tokens / attention_flops_;
}

double Ceiling::step_seconds(double batch, double context) const {
  const double reading = (weight_bytes_ + batch * context * kv_bytes_) / read_bytes_per_second_;
  const double arithmetic =
      batch * (2 * (layer_weights_ + output_weights_) / linear_ops_ + 4 * query_width_ * context / attention_flops_);
  return std::max(reading, arithmetic);
}

}  // namespace estafet::bench
