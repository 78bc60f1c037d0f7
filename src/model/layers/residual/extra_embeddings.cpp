#include "model/layers/residual/extra_embeddings.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "model/layers/projection.h"

namespace estafet {
namespace {

class LearnedPositions final : public ResidualEntry {
 public:
  explicit LearnedPositions(std::unique_ptr<Values> table) : table_(std::move(table)) {}

  void run(Pass& pass, Tensor residual) const override { pass.backend().add_positions(*table_, residual); }

 private:
  std::unique_ptr<Values> table_;
};

// Of each of an input's two parts, so that their sum keeps its variance.
constexpr float kLayerInputShare = 1 / std::numbers::sqrt2_v<float>;

class LayerEmbeddings final : public ResidualEntry {
 public:
  LayerEmbeddings(const Loader& loader, const LayerEmbeddingSpec& spec)
      : spec_(spec), projection_(loader, "per_layer_model_projection", spec.columns(), spec.hidden_size) {
    table_ = loader.used_by(0).token_table("embed_tokens_per_layer", spec.table_rows, spec.columns());
    // transformers divides the projection by the root of the hidden size before this norm. A larger epsilon does the
    // same.
    norm_ = loader.norm("per_layer_projection_norm", spec.size,
                        {spec.norm.epsilon * static_cast<float>(spec.hidden_size), spec.norm.offset, kLayerInputShare});
  }

  void run(Pass& pass, Tensor residual) const override {
    Backend& backend = pass.backend();
    const Tensor inputs = residual.slice_columns(spec_.hidden_size, spec_.columns());
    pass.ranks().embed(*table_, spec_.table_rows, inputs);
    backend.scale(inputs, std::sqrt(static_cast<float>(spec_.size)) * kLayerInputShare, inputs, /*accumulate=*/false);
    const Tensor projected = pass.buffer(inputs.rows, inputs.columns);
    projection_.run(pass, {residual.slice_columns(0, spec_.hidden_size)}, {projected});
    backend.normalize(*norm_, projected, inputs, /*accumulate=*/true);
  }

 private:
  LayerEmbeddingSpec spec_;
  Projection projection_;
  std::unique_ptr<Linear> table_;
  std::unique_ptr<Norm> norm_;
};

class LayerWithEmbedding final : public Layer {
 public:
  LayerWithEmbedding(const Loader& loader, const LayerEmbeddingSpec& spec, int layer, std::unique_ptr<Layer> inner)
      : spec_(spec),
        layer_(layer),
        inner_(std::move(inner)),
        projection_(loader, "per_layer_projection", spec.hidden_size, spec.size),
        norm_(loader.norm("post_per_layer_input_norm", spec.hidden_size, spec.norm)) {
    LinearSource gate = loader.sources({loader.own_rows("per_layer_input_gate", spec.size)}, spec.hidden_size);
    gate.activation = Activation::kSmooth;
    gate.gating = spec.gating;
    gate_ = Projection(loader, gate);
  }

  std::vector<PartShare> cache_parts(const Backend& backend) const override { return inner_->cache_parts(backend); }

  Tensor write_cache(Pass& pass, Tensor residual) const override {
    return inner_->write_cache(pass, residual.slice_columns(0, spec_.hidden_size));
  }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override {
    const Tensor hidden = residual.slice_columns(0, spec_.hidden_size);
    inner_->finish(pass, carried, hidden);
    const Tensor gated = pass.buffer(hidden.rows, spec_.size);
    const Tensor result = pass.buffer(hidden.rows, hidden.columns);
    gate_.run(pass, {hidden}, {gated});
    pass.backend().multiply(residual.slice_columns(spec_.hidden_size + layer_ * spec_.size, spec_.size), gated);
    projection_.run(pass, {gated}, {result});
    pass.backend().normalize(*norm_, result, hidden, /*accumulate=*/true);
  }

 private:
  LayerEmbeddingSpec spec_;
  int layer_;
  std::unique_ptr<Layer> inner_;
  Projection gate_;
  Projection projection_;
  std::unique_ptr<Norm> norm_;
};

}  // namespace

std::unique_ptr<ResidualEntry> load_learned_positions(const Loader& loader, const std::string& name, int positions,
                                                      int hidden_size) {
  return std::make_unique<LearnedPositions>(loader.values(loader.tensor(name + ".weight", {positions, hidden_size})));
}

std::unique_ptr<ResidualEntry> load_layer_embeddings(const Loader& loader, const LayerEmbeddingSpec& spec) {
  return std::make_unique<LayerEmbeddings>(loader, spec);
}

std::unique_ptr<Layer> with_layer_embedding(const Loader& loader, const LayerEmbeddingSpec& spec, int layer,
                                            std::unique_ptr<Layer> inner) {
  return std::make_unique<LayerWithEmbedding>(loader, spec, layer, std::move(inner));
}

}  // namespace estafet
