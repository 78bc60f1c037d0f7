#include "model/layers/residual/scaled_layer.h"

#include <utility>

namespace estafet {
namespace {

class ScaledLayer final : public Layer {
 public:
  ScaledLayer(std::unique_ptr<Layer> inner, int hidden_size, float factor)
      : inner_(std::move(inner)), hidden_size_(hidden_size), factor_(factor) {}

  std::vector<PartShare> cache_parts(const Backend& backend) const override { return inner_->cache_parts(backend); }
  Tensor write_cache(Pass& pass, Tensor residual) const override { return inner_->write_cache(pass, residual); }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override {
    inner_->finish(pass, carried, residual);
    const Tensor hidden = residual.slice_columns(0, hidden_size_);
    pass.backend().scale(hidden, factor_, hidden, /*accumulate=*/false);
  }

 private:
  std::unique_ptr<Layer> inner_;
  int hidden_size_;
  float factor_;
};

}  // namespace

std::unique_ptr<Layer> make_scaled_layer(std::unique_ptr<Layer> inner, int hidden_size, float factor) {
  return std::make_unique<ScaledLayer>(std::move(inner), hidden_size, factor);
}

}  // namespace estafet
