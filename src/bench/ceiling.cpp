#include "bench/ceiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "model/registry.h"

namespace estafet::bench {
namespace {

WeightMix mix_of(const TensorSource& source, DType dtype) {
  if (!source.quantized) return {.bytes = static_cast<double>(size_of(dtype))};
  const QuantizedForm& form = *source.quantized;
  WeightMix mix{.bytes = form.bits_per_weight() / 8};
  // FP8 is widened, and a table's levels fill a byte.
  if (form.kind == CodeKind::kFloat8) return mix;
  (form.bits == 8 || form.kind == CodeKind::kTable ? mix.byte_codes : mix.narrow_codes) = 1;
  return mix;
}

// Notes the matrices that a model asks for.
class NotingWeights final : public Weights {
 public:
  NotingWeights(Weights& weights, int vocabulary_size, DType dtype)
      : weights_(weights), vocabulary_size_(vocabulary_size), dtype_(dtype) {}

  const StoredWeights& stored() const { return stored_; }

  TensorSource tensor(const std::string& name, std::span<const int64_t> shape) override {
    TensorSource source = weights_.tensor(name, shape);
    note(source);
    return source;
  }

  std::optional<TensorSource> turned_codes(const std::string& name, std::span<const int64_t> shape) override {
    std::optional<TensorSource> source = weights_.turned_codes(name, shape);
    if (source) note(*source);
    return source;
  }

  bool made_up() const override { return weights_.made_up(); }
  bool contains(const std::string& name) const override { return weights_.contains(name); }
  bool has_shape(const std::string& name, std::span<const int64_t> shape) const override {
    return weights_.has_shape(name, shape);
  }
  IntegerSource integers(const std::string& name, std::span<const int64_t> shape, int64_t limit) override {
    return weights_.integers(name, shape, limit);
  }
  std::vector<std::string> unused() const override { return weights_.unused(); }
  uint64_t digest() override { return weights_.digest(); }

 private:
  // A model asks first for its embedding, and then for its head unless they are tied.
  void note(const TensorSource& source) {
    if (source.rows == 1) return;
    const WeightMix mix = mix_of(source, dtype_);
    if (source.rows == vocabulary_size_ && layer_weights_ == 0) {
      stored_.head = mix;
      return;
    }
    const auto count = static_cast<double>(source.rows * source.columns);
    layer_weights_ += count;
    for (const auto mean : {&WeightMix::bytes, &WeightMix::narrow_codes, &WeightMix::byte_codes}) {
      stored_.layers.*mean += (mix.*mean - stored_.layers.*mean) * count / layer_weights_;
    }
  }

  Weights& weights_;
  int vocabulary_size_;
  DType dtype_;
  double layer_weights_ = 0;
  StoredWeights stored_;
};

double tokens_seen(const ContextCost& layer, double context) {
  return layer.most_tokens > 0 ? std::min<double>(context, layer.most_tokens) : context;
}

// The experts' weights that a batch reads beyond one token's, if its tokens choose evenly and independently.
double further_expert_weights(const ModelCost& cost, double batch) {
  if (cost.expert_parameters == 0) return 0;
  const auto all = static_cast<double>(cost.expert_parameters);
  return all * (1 - std::pow(1 - cost.routed_weights / all, batch)) - cost.routed_weights;
}

StoredWeights rounded_at_load(const ModelCost& cost, const CpuOptions& options) {
  const WeightMix usual{.bytes = bytes_per_weight(options, /*sensitive=*/false),
                        .narrow_codes = options.quantization == Quantization::kInt4 ? 1.0 : 0.0,
                        .byte_codes = options.quantization == Quantization::kInt8 ? 1.0 : 0.0};
  StoredWeights weights{usual, usual};
  weights.head.bytes = bytes_per_weight(options, /*sensitive=*/true);
  if (cost.layer_weights > 0) {
    weights.layers.bytes += (weights.head.bytes - usual.bytes) * cost.sensitive_weights / cost.layer_weights;
  }
  return weights;
}

double peak_for(const WeightMix& mix, const Roofline& machine, double float_peak) {
  double seconds = (1 - mix.narrow_codes - mix.byte_codes) / float_peak;
  if (mix.narrow_codes > 0) seconds += mix.narrow_codes / machine.int4_ops;
  if (mix.byte_codes > 0) seconds += mix.byte_codes / machine.int8_ops;
  return 1 / seconds;
}

}  // namespace

StoredWeights survey_stored_weights(const ModelConfig& config, Weights& weights, int vocabulary_size, DType dtype) {
  NotingWeights noting(weights, vocabulary_size, dtype);
  check_model_tensors(config, noting);
  return noting.stored();
}

Roofline between(Roofline before, const Roofline& after) {
  before.float32_flops = std::max(before.float32_flops, after.float32_flops);
  before.bfloat16_flops = std::max(before.bfloat16_flops, after.bfloat16_flops);
  before.int8_ops = std::max(before.int8_ops, after.int8_ops);
  before.int4_ops = std::max(before.int4_ops, after.int4_ops);
  before.read_bytes_per_second = std::max(before.read_bytes_per_second, after.read_bytes_per_second);
  before.typical_read_bytes_per_second =
      std::midpoint(before.typical_read_bytes_per_second, after.typical_read_bytes_per_second);
  return before;
}

Ceiling::Ceiling(ModelCost cost, const Roofline& machine, const CpuOptions& options,
                 const std::optional<StoredWeights>& stored)
    : cost_(std::move(cost)),
      attention_flops_(options.dtype == DType::kFloat32 ? machine.float32_flops : machine.bfloat16_flops),
      layer_ops_(attention_flops_),
      head_ops_(attention_flops_),
      read_bytes_per_second_(machine.is_gpu ? machine.read_bytes_per_second : machine.typical_read_bytes_per_second),
      expert_weight_bytes_(stored ? stored->layers.bytes : bytes_per_weight(options, /*sensitive=*/false)),
      cached_value_bytes_(options.float8_cache ? 1 : static_cast<double>(size_of(options.dtype))) {
  const StoredWeights weights = stored ? *stored : rounded_at_load(cost_, options);
  weight_bytes_ = cost_.layer_weights * weights.layers.bytes + cost_.head_weights * weights.head.bytes;
  // A GPU widens all codes to bfloat16.
  if (options.dtype == DType::kFloat32 || machine.is_gpu) return;
  layer_ops_ = peak_for(weights.layers, machine, attention_flops_);
  head_ops_ = peak_for(weights.head, machine, attention_flops_);
}

double Ceiling::prefill_seconds(double tokens) const {
  double attention = 0;
  for (const ContextCost& layer : cost_.contexts) {
    const double seen = tokens_seen(layer, tokens);
    attention += layer.multiply_adds * seen * (tokens - seen / 2);
  }
  return 2 * cost_.layer_weights * tokens / layer_ops_ + 2 * attention / attention_flops_;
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
      2 * batch * (cost_.layer_weights / layer_ops_ + cost_.head_weights / head_ops_ + attention / attention_flops_);
  return std::max(reading, arithmetic);
}

}  // namespace estafet::bench
