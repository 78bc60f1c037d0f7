#include "model/layers/residual/parallel_layer.h"

#include <utility>

namespace estafet {
namespace {

class ParallelLayer final : public Layer {
 public:
  ParallelLayer(std::unique_ptr<Norm> norm, Blocks blocks) : norm_(std::move(norm)), blocks_(std::move(blocks)) {}

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    return blocks_.mixer->cache_parts(backend);
  }

  Tensor write_cache(Pass& pass, Tensor residual) const override {
    return blocks_.mixer->write_cache(pass, {residual, norm_.get()});
  }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override {
    const Tensor normed = pass.buffer(residual.rows, residual.columns);
    pass.backend().normalize(*norm_, residual, normed, /*accumulate=*/false);
    blocks_.mixer->finish(pass, carried, {residual, /*accumulate=*/true});
    blocks_.feed_forward->run(pass, {normed}, {residual, /*accumulate=*/true});
  }

 private:
  std::unique_ptr<Norm> norm_;
  Blocks blocks_;
};

}  // namespace

std::unique_ptr<Layer> make_parallel_layer(std::unique_ptr<Norm> norm, Blocks blocks) {
  return std::make_unique<ParallelLayer>(std::move(norm), std::move(blocks));
}

}  // namespace estafet
