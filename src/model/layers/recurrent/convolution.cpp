#include "model/layers/recurrent/convolution.h"

#include "model/loading/sources.h"

namespace estafet {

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

}  // namespace estafet
