#pragma once

#include <span>
#include <vector>

#include "backend/cpu/kernels/kernels.h"
#include "backend/tensor.h"
#include "base/error.h"
#include "base/types.h"

// The weights that are too small to pack.

namespace estafet::cpu {

struct NormWeights final : Norm {
  std::vector<float> gains;
  float epsilon = 0;
  bool centered = false;      // a LayerNorm
  std::vector<float> biases;  // of a LayerNorm that has them

  // Of as many values as it has gains. The output may be the input.
  void apply(const Kernels& kernels, const float* values, float* output, bool accumulate = false) const {
    const int size = count_of(gains);
    if (centered) {
      ESTAFET_CHECK(!accumulate);
      kernels.subtract_mean(values, size, output);
      values = output;
    }
    kernels.scale(values, size, kernels.inverse_rms(values, size, epsilon), gains.data(), output, accumulate);
    if (!biases.empty()) kernels.scale(biases.data(), size, 1, nullptr, output, /*accumulate=*/true);
  }
};

struct HostValues final : Values {
  std::vector<float> values;
};

inline std::span<const float> floats_of(const Values& values) { return static_cast<const HostValues&>(values).values; }

// Aborts unless there are `count` of them.
inline const float* floats_of(const Values& values, int count) {
  ESTAFET_CHECK(count_of(floats_of(values)) == count);
  return floats_of(values).data();
}

}  // namespace estafet::cpu
