#pragma once

#include <cstdint>

#include "backend/cpu/kernels.h"

namespace estafet::cpu {

// For each of some queries, a softmax over some tokens that is not yet normalised. Scores are in base 2.
struct PartialSoftmax {
  float* sums = nullptr;    // of the weighted values, `stride` for each row
  float* totals = nullptr;  // of the weights, kMaxLanes for each row
  float* maxima = nullptr;  // of the scores, one for each row
  int stride = 0;           // a multiple of kMaxLanes

  PartialSoftmax from_row(int row) const {
    return {sums + row * stride, totals + row * kMaxLanes, maxima + row, stride};
  }
};

struct AttentionKernels {
  // Extends each row of `running` by the tokens of `next`. A row that saw no token changes no value.
  void (*fold)(const PartialSoftmax& next, int rows, const PartialSoftmax& running) = nullptr;
  // Passes over NaN, and is -infinity if there is nothing else.
  float (*largest)(const float* values, int count) = nullptr;
};

AttentionKernels attention_kernels(VectorWidth width);

}  // namespace estafet::cpu
