#include "model/layers/residual/hyper_connection.h"

#include <string>
#include <utility>

namespace estafet {
namespace {

class HyperConnection final : public Connection {
 public:
  // The names of its tensors start with `prefix`.
  HyperConnection(const Loader& loader, const std::string& prefix, const HyperSpec& spec, Reader reader)
      : spec_(spec), logits_(reader == Reader::kBlock ? spec.streams.weight_columns() : spec.streams.count) {
    loader.record(spec.form.rounds, spec.form.epsilon);
    norm_ = loader.unweighted_norm(spec.streams.width(), spec.norm.epsilon);
    projection_ =
        loader.linear({.weights = {loader.tensor(prefix + "fn", {logits_, spec.streams.width()})}, .exact = true});
    scales_ = loader.values(loader.tensor(prefix + "scale", {reader == Reader::kBlock ? 3 : 1}));
    biases_ = loader.values(loader.tensor(prefix + "base", {logits_}));
  }

  Tensor read(Pass& pass, Tensor residual) const override {
    Backend& backend = pass.backend();
    const Streams& streams = spec_.streams;
    const Tensor weights = streams.weights(residual).slice_columns(0, logits_);
    const Tensor collapsed = pass.buffer(residual.rows, streams.size);
    backend.linear(*projection_, streams.all(residual), weights, {.input_norm = norm_.get()});
    backend.streams().weigh(spec_.form, *scales_, *biases_, weights);
    backend.streams().collapse(weights.slice_columns(0, streams.count), streams.all(residual), collapsed);
    return collapsed;
  }

 private:
  HyperSpec spec_;
  int logits_;
  std::unique_ptr<Norm> norm_;
  std::unique_ptr<Linear> projection_;
  std::unique_ptr<Values> scales_;
  std::unique_ptr<Values> biases_;
};

}  // namespace

Plan<Layer> plan_hyper_layer(const HyperSpec& spec, const BlockPlans& plans) {
  return [spec, plans](const Loader& loader, int layer) {
    const auto branch = [&](const std::string& block, std::string_view usual_norm) {
      const std::string prefix = loader.spelling({block + "_hc.", "hc_" + block + "_"}, "fn");
      return StreamBranch{std::make_unique<HyperConnection>(loader, prefix, spec, Reader::kBlock),
                          loader.norm(loader.spelling({usual_norm, block + "_norm"}), spec.streams.size, spec.norm)};
    };
    Blocks blocks = plans.load(loader, layer);
    StreamBranch first = branch("attn", "input_layernorm");
    StreamBranch second = branch("ffn", "post_attention_layernorm");
    return make_stream_layer(spec.streams, std::move(first), std::move(second), std::move(blocks));
  };
}

std::unique_ptr<Connection> load_hyper_head(const Loader& loader, const HyperSpec& spec) {
  return std::make_unique<HyperConnection>(loader, loader.spelling({"hc_head.hc_", "hc_head_"}, "fn"), spec,
                                           Reader::kHead);
}

}  // namespace estafet
