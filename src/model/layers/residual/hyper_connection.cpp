#include "model/layers/residual/hyper_connection.h"

#include <string>
#include <utility>

namespace estafet {
namespace {

class HyperConnection final : public Connection {
 public:
  // The names of its tensors start with `prefix`.
  HyperConnection(const Loader& loader, const std::string& prefix, const HyperSpec& spec, Reader reader)
      : spec_(spec), logits_(reader == Reader::kBlock ? spec.strands.weight_columns() : spec.strands.count) {
    loader.record(spec.form.rounds, spec.form.epsilon);
    norm_ = loader.unweighted_norm(spec.strands.width(), spec.norm.epsilon);
    projection_ =
        loader.linear({.weights = {loader.tensor(prefix + "fn", {logits_, spec.strands.width()})}, .exact = true});
    scales_ = loader.values(loader.tensor(prefix + "scale", {reader == Reader::kBlock ? 3 : 1}));
    biases_ = loader.values(loader.tensor(prefix + "base", {logits_}));
  }

  Tensor read(Pass& pass, Tensor residual) const override {
    Backend& backend = pass.backend();
    const Strands& strands = spec_.strands;
    const Tensor weights = strands.weights(residual).slice_columns(0, logits_);
    const Tensor collapsed = pass.buffer(residual.rows, strands.size);
    backend.linear(*projection_, strands.all(residual), weights, {.input_norm = norm_.get()});
    backend.hyper().weigh(spec_.form, *scales_, *biases_, weights);
    backend.hyper().collapse(weights.slice_columns(0, strands.count), strands.all(residual), collapsed);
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
      return StrandBranch{std::make_unique<HyperConnection>(loader, prefix, spec, Reader::kBlock),
                          loader.norm(loader.spelling({usual_norm, block + "_norm"}), spec.strands.size, spec.norm)};
    };
    Blocks blocks = plans.load(loader, layer);
    StrandBranch first = branch("attn", "input_layernorm");
    StrandBranch second = branch("ffn", "post_attention_layernorm");
    return make_strand_layer(spec.strands, std::move(first), std::move(second), std::move(blocks));
  };
}

std::unique_ptr<Connection> load_hyper_head(const Loader& loader, const HyperSpec& spec) {
  return std::make_unique<HyperConnection>(loader, loader.spelling({"hc_head.hc_", "hc_head_"}, "fn"), spec,
                                           Reader::kHead);
}

}  // namespace estafet
