#pragma once

#include <cstdint>

#include "backend/cpu/latent/panels.h"

namespace estafet::cpu::latent {

// The softmax of a task's queries over some rows, in base 2 and before the division. It does not own its memory.
class PartialSoftmax {
 public:
  // Whole cache lines.
  static int64_t floats(int value_size);

  PartialSoftmax(const Kernels& kernels, int value_size, float* memory);

  void clear(int query) const;
  // To a cleared query, adds a row that has no value.
  void add_sink(int query, float score) const;
  // Adds the rows that `later` has taken. If it has none, no bit changes.
  void merge(int query, const PartialSoftmax& later) const;
  void finish(int query, float* output) const;

  // For ProductKernels::fold_softmax().
  SoftmaxSpan span(Range tile, int blocks, const float* scores, std::byte* weights) const;

 private:
  float* sums(int query) const { return sums_ + int64_t{query} * stride_; }
  float* totals(int query) const { return totals_ + int64_t{query} * kMaxLanes; }

  const Kernels& kernels_;
  int value_size_;
  int stride_;
  float* maxima_;
  float* totals_;
  float* sums_;
};

}  // namespace estafet::cpu::latent
