#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "backend/recurrent_ops.h"
#include "model/layers/layer.h"
#include "model/layers/pass.h"
#include "model/loading/loader.h"

namespace estafet {

// A checkpoint's depthwise convolution, or some of its channels.
struct ConvolutionSource {
  TensorSource taps;  // a row for each channel
  std::optional<TensorSource> bias;

  static ConvolutionSource find(const Loader& loader, const std::string& name, int channels, int taps, bool bias);
  ConvolutionSource channels(Range range) const;
  // Its first channels, its next ones, and the rest.
  std::array<ConvolutionSource, 3> in_three(int first, int next) const;
};

// A causal convolution with its cache part.
class CausalConvolution {
 public:
  CausalConvolution() = default;
  // `whole` and `source` have the heads of all ranks, and this rank holds `own`.
  CausalConvolution(const Loader& loader, const Convolution& whole, Range own, const ConvolutionSource& source);

  const PartShare& cache_part() const { return share_; }
  // On this rank's channels.
  void run(Pass& pass, Tensor input, Tensor output) const;

 private:
  PartShare share_;
  Convolution shape_;
  std::unique_ptr<Values> taps_;
  std::unique_ptr<Values> bias_;  // may be null
};

struct ShortConvolutionSpec {
  int hidden_size = 0;
  int heads = 0;  // the equal groups of channels that ranks divide; they do not change the result
  int taps = 0;
  bool bias = false;
};

// out_proj(C * convolution(B * x)), where in_proj gives B, C and x.
Plan<Mixer> plan_short_convolution(const ShortConvolutionSpec& spec);

}  // namespace estafet
