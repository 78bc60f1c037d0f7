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

}  // namespace

std::unique_ptr<Layer> make_residual_layer(ResidualBranch mixer_branch, ResidualBranch feed_forward_branch,
                                           Blocks blocks) {
  return std::make_unique<ResidualLayer>(std::move(mixer_branch), std::move(feed_forward_branch), std::move(blocks));
}

}  // namespace estafet
