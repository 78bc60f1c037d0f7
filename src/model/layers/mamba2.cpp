#include "model/layers/mamba2.h"

#include "model/layers/projection.h"
#include "model/layers/recurrent_heads.h"
#include "model/layers/sources.h"

namespace estafet {
namespace {

// Mamba's C, B and x are the queries, keys and values, and the checkpoint has them in the opposite order.
LinearSource find_mamba_input(const Loader& loader, const Mamba2Spec& spec, const OwnHeads& own) {
  const int keys = spec.groups * spec.state_size;
  const int values = spec.heads * spec.head_size;
  const int outputs = 2 * values + 2 * keys + spec.heads;
  const LinearSource all =
      loader.sources({{"in_proj", outputs, {{0, outputs}}}}, spec.hidden_size, spec.projection_bias);
  LinearSource source;
  for (const Range rows :
       {shifted(own.key_channels, 2 * values + keys), shifted(own.key_channels, 2 * values),
        shifted(own.value_channels, values), own.value_channels, shifted(own.heads, 2 * values + 2 * keys)}) {
    source.weights.push_back(slice_rows(all.weights.front(), rows));
    if (spec.projection_bias) source.biases.push_back(join_columns(all.biases.front(), {rows}));
  }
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
    const auto of_own_heads = [&](const char* name) {
      return join_columns(loader.tensor(name, {spec.heads}), {own.heads});
    };

    input_ = loader.linear(find_mamba_input(loader, spec, own));
    const auto [x, b, c] =
        ConvolutionSource::find(loader, "conv1d", values + 2 * keys, spec.taps, spec.convolution_bias)
            .in_three(values, keys);
    heads_ = RecurrentHeads(loader, whole, spec.decay, {{c, b, x}, of_own_heads("A_log"), of_own_heads("dt_bias")});
    skips_ = loader.values(of_own_heads("D"));
    const TensorSource gains = loader.tensor("norm.weight", {values});
    norms_.reserve(spec.groups);
    for (int group = 0; group < spec.groups; ++group) {
      const Range channels = elements_of({group, group + 1}, values / spec.groups);
      norms_.push_back(loader.norm(join_columns(gains, {channels}), {.epsilon = spec.epsilon}));
    }
    output_ = Projection(loader, "out_proj", spec.hidden_size, values, spec.projection_bias);
  }

  std::vector<PartShare> cache_parts(const Backend& /*backend*/) const override { return heads_.cache_parts(); }

  Tensor write_cache(Pass& pass, BlockInput input) const override {
    const int first_step = heads_.input_size() + own_values_;
    const Tensor projected = pass.buffer(input.values.rows, first_step + own_heads_);
    pass.backend().linear(*input_, input.values, projected, {.input_norm = input.norm});
    const Tensor mixed = heads_.scan(pass, projected, projected.slice_columns(first_step, own_heads_), *skips_);
    pass.backend().recurrent().gate(GateKind::kSilu, projected.slice_columns(heads_.input_size(), own_values_),
                                    pass.own_columns(mixed));
    return mixed;
  }

  // A group may span ranks, so its norm comes after the gather.
  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    pass.gather_columns(carried);
    const int size = carried.columns / count_of(norms_);
    for (int group = 0; group < count_of(norms_); ++group) {
      const Tensor channels = carried.slice_columns(group * size, size);
      pass.backend().normalize(*norms_[group], channels, channels, /*accumulate=*/false);
    }
    output_.run(pass, {carried}, output);
  }

 private:
  int own_heads_;
  int own_values_;
  std::unique_ptr<Linear> input_;  // queries, keys, values, gates and steps
  RecurrentHeads heads_;
  std::unique_ptr<Values> skips_;
  std::vector<std::unique_ptr<Norm>> norms_;
  Projection output_;
};

}  // namespace

std::unique_ptr<Mixer> load_mamba2(const Loader& loader, const Mamba2Spec& spec, int layer) {
  return std::make_unique<Mamba2>(loader, spec, layer);
}

}  // namespace estafet
