#include "model/layers/recurrent/mamba2.h"

#include "model/layers/norms.h"
#include "model/layers/projection.h"
#include "model/layers/recurrent/recurrent_heads.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

// Mamba's C, B and x are the queries, keys and values, and the checkpoint has them in the opposite order.
LinearSource find_mamba_input(const Loader& loader, const Mamba2Spec& spec, const OwnHeads& own) {
  const int keys = spec.groups * spec.state_size;
  const int values = spec.heads * spec.head_size;
  const int outputs = 2 * values + 2 * keys + spec.heads;
  const std::vector<Range> rows{shifted(own.key_channels, 2 * values + keys), shifted(own.key_channels, 2 * values),
                                shifted(own.value_channels, values), own.value_channels,
                                shifted(own.heads, 2 * values + 2 * keys)};
  LinearSource source = loader.fused_sources({"in_proj", outputs, rows}, spec.hidden_size, spec.projection_bias);
  source.sensitive = {count_of(source.weights) - 1};
  return source;
}

class Mamba2 final : public Mixer {
 public:
  Mamba2(const Loader& loader, const Mamba2Spec& spec, int layer) {
    const Recurrence whole{layer, spec.heads, spec.groups, spec.state_size, spec.head_size};
    const OwnHeads own(loader, whole);
    const int keys = spec.groups * spec.state_size;
    const int values = spec.heads * spec.head_size;
    own_heads_ = own.heads.size();
    own_values_ = own.value_channels.size();
    const auto of_own_heads = [&](const char* name) { return loader.elements(name, spec.heads, own.heads); };

    input_ = loader.linear(find_mamba_input(loader, spec, own));
    const auto [x, b, c] =
        ConvolutionSource::find(loader, "conv1d", values + 2 * keys, spec.taps, spec.convolution_bias)
            .in_three(values, keys);
    heads_ = RecurrentHeads(loader, whole, spec.decay, {{c, b, x}, of_own_heads("A_log"), of_own_heads("dt_bias")});
    skips_ = loader.values(of_own_heads("D"));
    norm_ = GroupedNorm(loader, "norm", spec.groups, values / spec.groups, {.epsilon = spec.epsilon});
    output_ = Projection(loader, "out_proj", spec.hidden_size, values, spec.projection_bias);
  }

  std::vector<PartShare> cache_parts(const Backend& /*backend*/) const override { return heads_.cache_parts(); }

  Tensor write_cache(Pass& pass, BlockInput input) const override {
    const int first_step = heads_.input_size() + own_values_;
    const Tensor projected = pass.buffer(input.values.rows, first_step + own_heads_);
    pass.backend().linear(*input_, input.values, projected, {.input_norm = input.norm});
    const Tensor mixed = heads_.scan(pass, projected, projected.slice_columns(first_step, own_heads_), *skips_);
    pass.backend().recurrent().gate(GateKind::kSilu, projected.slice_columns(heads_.input_size(), own_values_),
                                    pass.ranks().own_columns(mixed));
    return mixed;
  }

  // A group may span ranks, so its norm comes after the gather.
  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    pass.ranks().gather_columns(carried);
    norm_.run(pass, carried, carried);
    output_.run(pass, {carried}, output);
  }

 private:
  int own_heads_;
  int own_values_;
  std::unique_ptr<Linear> input_;  // queries, keys, values, gates and steps
  RecurrentHeads heads_;
  std::unique_ptr<Values> skips_;
  GroupedNorm norm_;
  Projection output_;
};

}  // namespace

Plan<Mixer> plan_mamba2(const Mamba2Spec& spec, const std::string& name) { return plan_under<Mamba2>(name, spec); }

}  // namespace estafet
