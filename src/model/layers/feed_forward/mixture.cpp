#include "model/layers/feed_forward/mixture.h"

#include "model/layers/feed_forward/expert_set.h"
#include "model/layers/feed_forward/mixture_tensors.h"
#include "model/layers/feed_forward/mlp.h"
#include "model/layers/projection.h"

namespace estafet {
namespace {

// Every rank has the whole router, and so makes the same choices.
class Mixture final : public FeedForward {
 public:
  Mixture(const Loader& loader, const MixtureSpec& spec, const MixtureTensors& tensors)
      : spec_(spec), router_(loader.linear(tensors.router())), experts_(loader, spec, tensors) {
    const Routing& routing = spec.routing;
    loader.record(routing.chosen, static_cast<int>(routing.scoring), routing.groups, routing.kept_groups,
                  routing.group_leaders, routing.normalize, routing.scale);
    if (routing.by_logits || spec.weighs_inputs) loader.record(routing.by_logits, spec.weighs_inputs);
    if (spec.router_norm) router_norm_ = loader.norm(tensors.router_gains(), *spec.router_norm);
    if (spec.correction_bias) bias_ = loader.values(tensors.correction_bias());
    if (spec.routed_token_ids > 0) table_ = loader.values(tensors.token_table());
    if (spec.expert_factors) factors_ = loader.values(tensors.expert_factors());
    if (spec.latent_size > 0) {
      to_latent_ = Projection(tensors.block(), "fc1_latent_proj", spec.latent_size, spec.hidden_size);
      from_latent_ = Projection(tensors.block(), "fc2_latent_proj", spec.hidden_size, spec.latent_size);
    }
    if (spec.shared_size > 0) {
      shared_ = load_mlp(tensors.shared_expert(), {.hidden_size = spec.hidden_size,
                                                   .size = spec.shared_size,
                                                   .gating = spec.gating,
                                                   .activation = spec.activation});
    }
  }

  void run(Pass& pass, BlockInput input, BlockOutput output) const override {
    Backend& backend = pass.backend();
    const int rows = input.values.rows;
    Tensor values = input.values;
    if (input.norm != nullptr) {
      values = pass.buffer(rows, spec_.hidden_size);
      backend.normalize(*input.norm, input.values, values, /*accumulate=*/false);
    }
    const Tensor logits = pass.buffer(rows, spec_.experts + (spec_.shared_gate ? 1 : 0));
    const Choices choices{pass.buffer(rows, spec_.routing.chosen, DType::kInt32),
                          pass.buffer(rows, spec_.routing.chosen)};
    backend.linear(*router_, router_norm_ ? input.values : values, logits, {.input_norm = router_norm_.get()});
    backend.experts().route({spec_.routing, bias_.get(), table_.get(), factors_.get()}, pass.rows(),
                            logits.slice_columns(0, spec_.experts), choices);
    if (shared_) {
      run_shared(pass, values, logits, output);
      output.accumulate = true;
    }
    run_routed(pass, values, choices, output);
  }

 private:
  void run_shared(Pass& pass, Tensor input, Tensor logits, BlockOutput output) const {
    if (!spec_.shared_gate) {
      shared_->run(pass, {input}, output);
      return;
    }
    const Tensor result = pass.buffer(input.rows, spec_.hidden_size);
    shared_->run(pass, {input}, {result});
    pass.backend().multiply_by_sigmoid(logits.slice_columns(spec_.experts, 1), result);
    pass.backend().scale(result, 1, output.values, output.accumulate);
  }

  void run_routed(Pass& pass, Tensor input, const Choices& choices, BlockOutput output) const {
    if (spec_.latent_size == 0) {
      experts_.run(pass, input, choices, output);
      return;
    }
    const Tensor latent = pass.buffer(input.rows, spec_.latent_size);
    const Tensor result = pass.buffer(input.rows, spec_.latent_size);
    to_latent_.run(pass, {input}, {latent});
    experts_.run(pass, latent, choices, {result});
    from_latent_.run(pass, {result}, output);
  }

  MixtureSpec spec_;
  std::unique_ptr<Linear> router_;
  ExpertSet experts_;
  // Each of the rest is there only if the spec calls for it.
  std::unique_ptr<Norm> router_norm_;
  std::unique_ptr<Values> bias_;
  std::unique_ptr<Values> table_;
  std::unique_ptr<Values> factors_;
  Projection to_latent_;
  Projection from_latent_;
  std::unique_ptr<FeedForward> shared_;
};

}  // namespace

Plan<FeedForward> plan_mixture(const MixtureSpec& spec) {
  return [spec](const Loader& loader, int /*layer*/) {
    return std::make_unique<Mixture>(loader, spec, MixtureTensors(loader, spec));
  };
}

}  // namespace estafet
