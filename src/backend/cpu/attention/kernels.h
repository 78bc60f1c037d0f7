#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "backend/cpu/kernels/kernels.h"
#include "base/types.h"

namespace estafet::cpu {

// For each of some queries, a softmax over some tokens that is not yet normalised. Scores are in base 2.
struct PartialSoftmax {
  float* sums = nullptr;    // of the weighted values, `stride` for each row
  float* totals = nullptr;  // of the weights, kMaxLanes for each row
  float* maxima = nullptr;  // of the scores, one for each row
  int stride = 0;           // a multiple of kMaxLanes

  // Whole cache lines.
  static int64_t floats(int rows, int stride) { return round_up(rows * (stride + kMaxLanes + 1), kMaxLanes); }
  static PartialSoftmax at(float* memory, int rows, int stride) {
    return {memory, memory + rows * stride, memory + rows * (stride + kMaxLanes), stride};
  }

  // Makes the rows a softmax over no tokens.
  void clear(int rows) const {
    std::fill_n(sums, rows * stride, 0.0F);
    clear_weights(rows);
  }
  // The maxima are finite, so that no infinity is subtracted from another.
  void clear_weights(int rows) const {
    std::fill_n(totals, rows * kMaxLanes, 0.0F);
    std::fill_n(maxima, rows, std::numeric_limits<float>::lowest());
  }

  PartialSoftmax from_row(int row) const {
    return {sums + row * stride, totals + row * kMaxLanes, maxima + row, stride};
  }
};

struct AttentionKernels {
  // Extends each row of `running` by the tokens of `next`. A row that saw no token changes no value.
  void (*fold)(const PartialSoftmax& next, int rows, const PartialSoftmax& running) = nullptr;
  // Extends the first row by a score, in base 2, that has no value. Nothing can be folded into it afterwards.
  void (*add_sink)(const PartialSoftmax& softmax, float score) = nullptr;
  // Passes over NaN, and is -infinity if there is nothing else.
  float (*largest)(const float* values, int count) = nullptr;
};

AttentionKernels attention_kernels(VectorWidth width);

}  // namespace estafet::cpu
