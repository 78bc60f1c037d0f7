#include "model/layers/residual/residual_layer.h"

#include <utility>

namespace estafet {
namespace {

// `block` writes the branch's result to the output that it is given.
template <typename Block>
void add_branch(Pass& pass, const ResidualBranch& branch, Tensor residual, const Block& block) {
  if (!branch.output_norm && branch.scale == 1) {
    block(BlockOutput{residual, /*accumulate=*/true});
    return;
  }
  const Tensor result = pass.buffer(residual.rows, residual.columns);
  block(BlockOutput{result});
  if (branch.output_norm) {
    pass.backend().normalize(*branch.output_norm, result, residual, /*accumulate=*/true);
  } else {
    pass.backend().scale(result, branch.scale, residual, /*accumulate=*/true);
  }
}

class ResidualLayer final : public Layer {
 public:
  ResidualLayer(ResidualBranch mixer_branch, ResidualBranch feed_forward_branch, Blocks blocks)
      : mixer_branch_(std::move(mixer_branch)),
        feed_forward_branch_(std::move(feed_forward_branch)),
        blocks_(std::move(blocks)) {}

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    return blocks_.mixer ? blocks_.mixer->cache_parts(backend) : std::vector<PartShare>{};
  }

  Tensor write_cache(Pass& pass, Tensor residual) const override {
    return blocks_.mixer ? blocks_.mixer->write_cache(pass, {residual, mixer_branch_.input_norm.get()}) : residual;
  }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override {
    if (blocks_.mixer) {
      add_branch(pass, mixer_branch_, residual,
                 [&](BlockOutput output) { blocks_.mixer->finish(pass, carried, output); });
    }
    if (!blocks_.feed_forward) return;
    add_branch(pass, feed_forward_branch_, residual, [&](BlockOutput output) {
      blocks_.feed_forward->run(pass, {residual, feed_forward_branch_.input_norm.get()}, output);
    });
  }

 private:
  ResidualBranch mixer_branch_;
  ResidualBranch feed_forward_branch_;
  Blocks blocks_;
};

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

std::unique_ptr<Layer> make_residual_layer(ResidualBranch mixer_branch, ResidualBranch feed_forward_branch,
                                           Blocks blocks) {
  return std::make_unique<ResidualLayer>(std::move(mixer_branch), std::move(feed_forward_branch), std::move(blocks));
}

std::unique_ptr<Layer> make_parallel_layer(std::unique_ptr<Norm> norm, Blocks blocks) {
  return std::make_unique<ParallelLayer>(std::move(norm), std::move(blocks));
}

std::unique_ptr<Layer> make_scaled_layer(std::unique_ptr<Layer> inner, int hidden_size, float factor) {
  return std::make_unique<ScaledLayer>(std::move(inner), hidden_size, factor);
}

std::unique_ptr<Layer> carry_selection(std::unique_ptr<Layer> layer, int hidden_size) {
  return std::make_unique<SelectionCarrier>(std::move(layer), hidden_size);
}

}  // namespace estafet
