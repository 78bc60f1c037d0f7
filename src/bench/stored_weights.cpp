#include "bench/stored_weights.h"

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

}  // namespace

StoredWeights survey_stored_weights(const ModelConfig& config, Weights& weights, int vocabulary_size, DType dtype) {
  NotingWeights noting(weights, vocabulary_size, dtype);
  check_model_tensors(config, noting);
  return noting.stored();
}

}  // namespace estafet::bench
