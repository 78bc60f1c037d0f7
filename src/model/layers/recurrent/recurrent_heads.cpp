#include "model/layers/recurrent/recurrent_heads.h"

#include "model/loading/sources.h"

namespace estafet {

OwnHeads::OwnHeads(const Loader& loader, const Recurrence& whole)
    : heads(loader.own_heads(whole.heads, "recurrent heads")),
      key_heads(loader.own_or_shared_heads(whole.key_heads, "recurrent key heads")),
      key_channels(elements_of(key_heads, whole.key_size)),
      value_channels(elements_of(heads, whole.value_size)) {}

RecurrentHeads::RecurrentHeads(const Loader& loader, const Recurrence& whole, const DecayForm& decay,
                               const RecurrentSources& sources)
    : shape_(whole),
      decay_form_(decay),
      log_rates_(loader.values(sources.log_rates)),
      step_biases_(loader.values(sources.step_biases)) {
  const OwnHeads own(loader, whole);
  loader.require_at_most(&Capabilities::most_state_key_elements, whole.key_size, "recurrent keys");
  shape_.heads = own.heads.size();
  shape_.key_heads = own.key_heads.size();
  state_ = {state_part(whole), own.heads};
  loader.record(decay.least_step, decay.most_step, decay.lowest_log.has_value(), decay.lowest_log.value_or(0));
  loader.cost().add_mixer(int64_t{2} * whole.heads * (whole.key_size + whole.value_size));
  loader.cost().state_values += static_cast<double>(whole.heads) * whole.key_size * whole.value_size;

  const auto load = [&](int index, const char* name, int heads, int size, Range held) {
    const ConvolutionSource& source = sources.convolutions[index];
    const Convolution convolution{.layer = whole.layer,
                                  .name = name,
                                  .heads = heads,
                                  .head_size = size,
                                  .taps = static_cast<int>(source.taps.columns),
                                  .silu = true};
    convolutions_[index] = CausalConvolution(loader, convolution, held, source);
  };
  load(0, "query_inputs", whole.key_heads, whole.key_size, own.key_heads);
  load(1, "key_inputs", whole.key_heads, whole.key_size, own.key_heads);
  load(2, "value_inputs", whole.heads, whole.value_size, own.heads);
}

std::vector<PartShare> RecurrentHeads::cache_parts() const {
  return {convolutions_[0].cache_part(), convolutions_[1].cache_part(), convolutions_[2].cache_part(), state_};
}

Tensor RecurrentHeads::delta_rule(Pass& pass, Tensor projected, Tensor steps, Tensor strengths) const {
  const RecurrenceInput input = convolve(pass, projected, steps);
  const Tensor output = pass.buffer(projected.rows, output_size());
  pass.backend().recurrent().delta_rule(shape_, decay(), input, strengths, pass.ranks().own_columns(output));
  return output;
}

Tensor RecurrentHeads::scan(Pass& pass, Tensor projected, Tensor steps, const Values& skips) const {
  const RecurrenceInput input = convolve(pass, projected, steps);
  const Tensor output = pass.buffer(projected.rows, output_size());
  pass.backend().recurrent().scan(shape_, decay(), input, skips, pass.ranks().own_columns(output));
  return output;
}

RecurrenceInput RecurrentHeads::convolve(Pass& pass, Tensor projected, Tensor steps) const {
  const int keys = shape_.key_heads * shape_.key_size;
  const Tensor convolved = pass.buffer(projected.rows, input_size());
  const auto run = [&](int index, int size) {
    const Tensor output = convolved.slice_columns(index * keys, size);
    convolutions_[index].run(pass, projected.slice_columns(index * keys, size), output);
    return output;
  };
  return {run(0, keys), run(1, keys), run(2, shape_.heads * shape_.value_size), steps};
}

}  // namespace estafet
