#include "model/layers/residual_layer.h"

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
  ResidualLayer(ResidualBranch mixer_branch, std::unique_ptr<Mixer> mixer, ResidualBranch feed_forward_branch,
                std::unique_ptr<FeedForward> feed_forward)
      : mixer_branch_(std::move(mixer_branch)),
        mixer_(std::move(mixer)),
        feed_forward_branch_(std::move(feed_forward_branch)),
        feed_forward_(std::move(feed_forward)) {}

  std::vector<PartShare> cache_parts(const Backend& backend) const override { return mixer_->cache_parts(backend); }

  Tensor write_cache(Pass& pass, Tensor residual) const override {
    return mixer_->write_cache(pass, {residual, mixer_branch_.input_norm.get()});
  }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override {
    add_branch(pass, mixer_branch_, residual, [&](BlockOutput output) { mixer_->finish(pass, carried, output); });
    add_branch(pass, feed_forward_branch_, residual, [&](BlockOutput output) {
      feed_forward_->run(pass, {residual, feed_forward_branch_.input_norm.get()}, output);
    });
  }

 private:
  ResidualBranch mixer_branch_;
  std::unique_ptr<Mixer> mixer_;
  ResidualBranch feed_forward_branch_;
  std::unique_ptr<FeedForward> feed_forward_;
};

}  // namespace

std::unique_ptr<Layer> make_residual_layer(ResidualBranch mixer_branch, std::unique_ptr<Mixer> mixer,
                                           ResidualBranch feed_forward_branch,
                                           std::unique_ptr<FeedForward> feed_forward) {
  return std::make_unique<ResidualLayer>(std::move(mixer_branch), std::move(mixer), std::move(feed_forward_branch),
                                         std::move(feed_forward));
}

std::unique_ptr<Layer> load_pre_norm_layer(const Loader& loader, int hidden_size, const NormForm& norm,
                                           std::unique_ptr<Mixer> mixer, std::unique_ptr<FeedForward> feed_forward,
                                           float branch_scale) {
  loader.record(branch_scale);
  const auto branch = [&](const char* name) {
    return ResidualBranch{.input_norm = loader.norm(name, hidden_size, norm), .scale = branch_scale};
  };
  return make_residual_layer(branch("input_layernorm"), std::move(mixer), branch("post_attention_layernorm"),
                             std::move(feed_forward));
}

}  // namespace estafet
