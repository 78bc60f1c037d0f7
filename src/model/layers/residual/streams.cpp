#include "model/layers/residual/streams.h"

#include <utility>

#include "backend/stream_ops.h"

namespace estafet {
namespace {

class MeanConnection final : public Connection {
 public:
  explicit MeanConnection(const Streams& streams) : streams_(streams) {}

  Tensor read(Pass& pass, Tensor residual) const override { return mean_of_streams(pass, streams_, residual); }

 private:
  Streams streams_;
};

class StreamLayer final : public Layer {
 public:
  StreamLayer(const Streams& streams, StreamBranch mixer_branch, StreamBranch feed_forward_branch, Blocks blocks)
      : streams_(streams),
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
    const Tensor result = pass.buffer(residual.rows, streams_.size);
    pass.share_selection(streams_.selection(residual));
    blocks_.mixer->finish(pass, carried, {result});
    inject(pass, result, residual);
    blocks_.feed_forward->run(pass, input_of(pass, feed_forward_branch_, residual), {result});
    inject(pass, result, residual);
  }

 private:
  static BlockInput input_of(Pass& pass, const StreamBranch& branch, Tensor residual) {
    return {branch.connection->read(pass, residual), branch.norm.get()};
  }

  void inject(Pass& pass, Tensor result, Tensor residual) const {
    const int first = 2 * streams_.count;
    const Tensor mixing = streams_.weights(residual).slice_columns(first, streams_.weight_columns() - first);
    pass.backend().streams().inject(result, streams_.gates(residual), mixing, streams_.all(residual));
  }

  Streams streams_;
  StreamBranch mixer_branch_;
  StreamBranch feed_forward_branch_;
  Blocks blocks_;
};

}  // namespace

Tensor mean_of_streams(Pass& pass, const Streams& shape, Tensor streams) {
  const Tensor mean = pass.buffer(streams.rows, shape.size);
  for (int stream = 0; stream < shape.count; ++stream) {
    pass.backend().scale(shape.one(streams, stream), 1 / static_cast<float>(shape.count), mean, stream > 0);
  }
  return mean;
}

std::unique_ptr<Connection> make_mean_connection(const Streams& streams) {
  return std::make_unique<MeanConnection>(streams);
}

std::unique_ptr<Layer> make_stream_layer(const Streams& streams, StreamBranch mixer_branch,
                                         StreamBranch feed_forward_branch, Blocks blocks) {
  return std::make_unique<StreamLayer>(streams, std::move(mixer_branch), std::move(feed_forward_branch),
                                       std::move(blocks));
}

}  // namespace estafet
