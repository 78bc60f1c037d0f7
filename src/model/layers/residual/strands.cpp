#include "model/layers/residual/strands.h"

#include <utility>

#include "backend/hyper_ops.h"

namespace estafet {
namespace {

class MeanConnection final : public Connection {
 public:
  explicit MeanConnection(const Strands& strands) : strands_(strands) {}

  Tensor read(Pass& pass, Tensor residual) const override { return mean_of_strands(pass, strands_, residual); }

 private:
  Strands strands_;
};

class StrandLayer final : public Layer {
 public:
  StrandLayer(const Strands& strands, StrandBranch mixer_branch, StrandBranch feed_forward_branch, Blocks blocks)
      : strands_(strands),
        mixer_branch_(std::move(mixer_branch)),
        feed_forward_branch_(std::move(feed_forward_branch)),
        blocks_(std::move(blocks)) {}

  std::vector<PartShare> cache_parts(const Backend& backend) const override {
    return blocks_.mixer->cache_parts(backend);
  }

  Tensor write_cache(Pass& pass, Tensor residual) const override {
    return blocks_.mixer->write_cache(pass, input_of(pass, mixer_branch_, residual));
  }

  void finish(Pass& pass, Tensor carried, Tensor residual) const override {
    const Tensor result = pass.buffer(residual.rows, strands_.size);
    pass.share_selection(strands_.selection(residual));
    blocks_.mixer->finish(pass, carried, {result});
    inject(pass, result, residual);
    blocks_.feed_forward->run(pass, input_of(pass, feed_forward_branch_, residual), {result});
    inject(pass, result, residual);
  }

 private:
  static BlockInput input_of(Pass& pass, const StrandBranch& branch, Tensor residual) {
    return {branch.connection->read(pass, residual), branch.norm.get()};
  }

  void inject(Pass& pass, Tensor result, Tensor residual) const {
    const int first = 2 * strands_.count;
    const Tensor mixing = strands_.weights(residual).slice_columns(first, strands_.weight_columns() - first);
    pass.backend().hyper().inject(result, strands_.gates(residual), mixing, strands_.all(residual));
  }

  Strands strands_;
  StrandBranch mixer_branch_;
  StrandBranch feed_forward_branch_;
  Blocks blocks_;
};

}  // namespace

Tensor mean_of_strands(Pass& pass, const Strands& shape, Tensor strands) {
  const Tensor mean = pass.buffer(strands.rows, shape.size);
  for (int strand = 0; strand < shape.count; ++strand) {
    pass.backend().scale(shape.one(strands, strand), 1 / static_cast<float>(shape.count), mean, strand > 0);
  }
  return mean;
}

std::unique_ptr<Connection> make_mean_connection(const Strands& strands) {
  return std::make_unique<MeanConnection>(strands);
}

std::unique_ptr<Layer> make_strand_layer(const Strands& strands, StrandBranch mixer_branch,
                                         StrandBranch feed_forward_branch, Blocks blocks) {
  return std::make_unique<StrandLayer>(strands, std::move(mixer_branch), std::move(feed_forward_branch),
                                       std::move(blocks));
}

}  // namespace estafet
