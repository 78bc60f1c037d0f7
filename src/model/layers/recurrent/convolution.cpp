#include "model/layers/recurrent/convolution.h"

#include "model/layers/projection.h"
#include "model/loading/sources.h"

namespace estafet {
namespace {

class ShortConvolution final : public Mixer {
 public:
  ShortConvolution(const Loader& loader, const ShortConvolutionSpec& spec, int layer) {
    const int size = spec.hidden_size;
    const Convolution whole{layer, "inputs", spec.heads, size / spec.heads, spec.taps};
    const Range own_heads = loader.own_heads(spec.heads, "groups of convolution channels");
    const Range own = elements_of(own_heads, whole.head_size);
    input_ = loader.linear(loader.sources({{"in_proj", 3 * size, piece_of_each({0, 3}, size, own)}}, size, spec.bias));
    convolution_ = CausalConvolution(loader, whole, own_heads,
                                     ConvolutionSource::find(loader, "conv", size, spec.taps, spec.bias));
    output_ = Projection(loader, "out_proj", size, size, spec.bias);
  }

  std::vector<PartShare> cache_parts(const Backend& /*backend*/) const override { return {convolution_.cache_part()}; }

  Tensor write_cache(Pass& pass, BlockInput input) const override {
    RecurrentOps& ops = pass.backend().recurrent();
    const Tensor mixed = pass.buffer(input.values.rows, input.values.columns);
    const Tensor own = pass.ranks().own_columns(mixed);
    const Tensor projected = pass.buffer(own.rows, 3 * own.columns);
    const auto third = [&](int index) { return projected.slice_columns(index * own.columns, own.columns); };
    pass.backend().linear(*input_, input.values, projected, {.input_norm = input.norm});
    ops.gate(GateKind::kPlain, third(0), third(2));
    convolution_.run(pass, third(2), own);
    ops.gate(GateKind::kPlain, third(1), own);
    return mixed;
  }

  void finish(Pass& pass, Tensor carried, BlockOutput output) const override {
    output_.gather_and_run(pass, carried, output);
  }

 private:
  std::unique_ptr<Linear> input_;
  CausalConvolution convolution_;
  Projection output_;
};

}  // namespace

ConvolutionSource ConvolutionSource::find(const Loader& loader, const std::string& name, int channels, int taps,
                                          bool bias) {
  ConvolutionSource source{loader.tensor(name + ".weight", {channels, 1, taps})};
  if (bias) source.bias = loader.tensor(name + ".bias", {channels});
  return source;
}

ConvolutionSource ConvolutionSource::channels(Range range) const {
  ConvolutionSource part{slice_rows(taps, range)};
  if (bias) part.bias = join_columns(*bias, {range});
  return part;
}

std::array<ConvolutionSource, 3> ConvolutionSource::in_three(int first, int next) const {
  return {channels({0, first}), channels({first, first + next}), channels({first + next, static_cast<int>(taps.rows)})};
}

CausalConvolution::CausalConvolution(const Loader& loader, const Convolution& whole, Range own,
                                     const ConvolutionSource& source)
    : share_{state_part(whole), own}, shape_(whole) {
  shape_.heads = own.size();
  loader.record(whole.heads, whole.dilation, whole.silu);
  loader.cost().state_values += static_cast<double>(whole.history()) * whole.heads * whole.head_size;
  const ConvolutionSource held = source.channels(elements_of(own, whole.head_size));
  taps_ = loader.values(transposed(held.taps));
  if (held.bias) bias_ = loader.values(*held.bias);
}

void CausalConvolution::run(Pass& pass, Tensor input, Tensor output) const {
  pass.backend().recurrent().convolve(shape_, *taps_, bias_.get(), input, output);
}

Plan<Mixer> plan_short_convolution(const ShortConvolutionSpec& spec) {
  return plan_under<ShortConvolution>("conv", spec);
}

}  // namespace estafet
