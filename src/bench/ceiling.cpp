#include "bench/ceiling.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace estafet::bench {
namespace {

double tokens_seen(const ContextCost& layer, double context) {
  return layer.most_tokens > 0 ? std::min<double>(context, layer.most_tokens) : context;
}

// The experts' weights that a batch reads beyond one token's, if its tokens choose evenly and independently.
double further_expert_weights(const ModelCost& cost, double batch) {
  if (cost.expert_parameters == 0) return 0;
  const auto all = static_cast<double>(cost.expert_parameters);
  return all * (1 - std::pow(1 - cost.routed_weights / all, batch)) - cost.routed_weights;
}

}  // namespace

Roofline best_of(Roofline first, const Roofline& second) {
  first.float32_flops = std::max(first.float32_flops, second.float32_flops);
  first.bfloat16_flops = std::max(first.bfloat16_flops, second.bfloat16_flops);
  first.int8_ops = std::max(first.int8_ops, second.int8_ops);
  first.int4_ops = std::max(first.int4_ops, second.int4_ops);
  first.read_bytes_per_second = std::max(first.read_bytes_per_second, second.read_bytes_per_second);
  first.typical_read_bytes_per_second =
      std::max(first.typical_read_bytes_per_second, second.typical_read_bytes_per_second);
  return first;
}

Ceiling::Ceiling(ModelCost cost, const Roofline& machine, const CpuOptions& options)
    : cost_(std::move(cost)),
      attention_flops_(options.dtype == DType::kFloat32 ? machine.float32_flops : machine.bfloat16_flops),
      linear_ops_(attention_flops_),
      read_bytes_per_second_(machine.read_bytes_per_second),
      weight_bytes_((cost_.layer_weights - cost_.sensitive_weights) * bytes_per_weight(options, /*sensitive=*/false) +
                    (cost_.head_weights + cost_.sensitive_weights) * bytes_per_weight(options, /*sensitive=*/true)),
      expert_weight_bytes_(bytes_per_weight(options, /*sensitive=*/false)),
      cached_value_bytes_(options.float8_cache ? 1 : static_cast<double>(size_of(options.dtype))) {
  // A GPU widens all codes to bfloat16.
  if (options.quantization != Quantization::kNone && options.dtype != DType::kFloat32 && !machine.is_gpu) {
    linear_ops_ = options.quantization == Quantization::kInt4 ? machine.int4_ops : machine.int8_ops;
  }
}

double Ceiling::prefill_seconds(double tokens) const {
  double attention = 0;
  for (const ContextCost& layer : cost_.contexts) {
    const double seen = tokens_seen(layer, tokens);
    attention += layer.multiply_adds * seen * (tokens - seen / 2);
  }
  return 2 * cost_.layer_weights * tokens / linear_ops_ + 2 * attention / attention_flops_;
}

double Ceiling::step_seconds(double batch, double context) const {
  double attention = 0;
  double cache_bytes = cost_.state_values * sizeof(float);
  for (const ContextCost& layer : cost_.contexts) {
    attention += layer.multiply_adds * tokens_seen(layer, context);
    cache_bytes += layer.values_read * tokens_seen(layer, context) * cached_value_bytes_;
  }
  const double weight_bytes = weight_bytes_ + further_expert_weights(cost_, batch) * expert_weight_bytes_;
  const double reading = (weight_bytes + batch * cache_bytes) / read_bytes_per_second_;
  const double arithmetic =
      2 * batch * ((cost_.layer_weights + cost_.head_weights) / linear_ops_ + attention / attention_flops_);
  return std::max(reading, arithmetic);
}

}  // namespace estafet::bench
