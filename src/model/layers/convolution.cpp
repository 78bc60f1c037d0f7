#include "model/layers/convolution.h"

#include <algorithm>
#include <vector>

#include "model/layers/sources.h"

namespace estafet {
namespace {

TensorSource with_a_row_for_each_tap(const TensorSource& source) {
  const auto read = [source](int64_t first, int64_t count, void* destination) {
    const size_t element = size_of(source.dtype);
    std::vector<std::byte> whole(source.rows * source.columns * element);
    source.read_rows(0, source.rows, whole.data());
    auto* next = static_cast<std::byte*>(destination);
    for (int64_t tap = first; tap < first + count; ++tap) {
      for (int64_t channel = 0; channel < source.rows; ++channel) {
        next = std::copy_n(&whole[(channel * source.columns + tap) * element], element, next);
      }
    }
  };
  return {source.dtype, source.columns, source.rows, read};
}

}  // namespace

int read_taps(const Settings& settings, std::string_view key, int default_taps) {
  const int taps = settings.count(key).value_or(default_taps);
  if (taps >= 2 && taps <= kMaxTaps) return taps;
  settings.reject(key, fmt::format("only 2 to {} taps are supported", kMaxTaps), ErrorKind::kUnsupported);
}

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
  taps_ = loader.values(with_a_row_for_each_tap(held.taps));
  if (held.bias) bias_ = loader.values(*held.bias);
}

void CausalConvolution::run(Pass& pass, Tensor input, Tensor output) const {
  pass.backend().recurrent().convolve(shape_, *taps_, bias_.get(), input, output);
}

}  // namespace estafet
