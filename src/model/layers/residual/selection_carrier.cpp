#include "model/layers/residual/selection_carrier.h"

#include <utility>

namespace estafet {
namespace {

class SelectionCarrier final : public Layer {
 public:
  SelectionCarrier(std::unique_ptr<Layer> layer, int hidden_size) : layer_(std::move(layer)), size_(hidden_size) {}

  std::vector<PartShare> cache_parts(const Backend& backend) const override { return layer_->cache_parts(backend); }

  Tensor write_cache(Pass& pass, Tensor residual) const override {
    return layer_->write_cache(pass, residual.slice_columns(0, size_));
  }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override {
    pass.share_selection(residual.slice_columns(size_, residual.columns - size_).viewed_as(DType::kInt32));
    layer_->finish(pass, carried, residual.slice_columns(0, size_));
  }

 private:
  std::unique_ptr<Layer> layer_;
  int size_;
};

}  // namespace

std::unique_ptr<Layer> carry_selection(std::unique_ptr<Layer> layer, int hidden_size) {
  return std::make_unique<SelectionCarrier>(std::move(layer), hidden_size);
}

}  // namespace estafet
