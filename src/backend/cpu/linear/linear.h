#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cpu/linear/weights.h"
#include "backend/cpu/machine/machine.h"

namespace estafet::cpu {

// `norm` may be null. `scratch` receives the packed input. `input_rows` is as for LinearProduct::pack_tile().
// `next` is what the product after this one will probably read. `addends` is null, or as Addends::rows.
void run_linear(Machine& machine, Scratch& scratch, const PackedLinear& weights, const NormWeights* norm, Tensor input,
                Tensor output, bool accumulate, const int* input_rows = nullptr, ThreadPool::Sweep next = {},
                const float* const* addends = nullptr);

// Guesses that a step multiplies by the same matrices as the step before it, in the same order.
class LinearOrder {
 public:
  void start_step() { position_ = 0; }
  // Notes that these weights come now, and returns what came after them last time.
  ThreadPool::Sweep advance(const PackedLinear& weights);

 private:
  std::vector<ThreadPool::Sweep> sweeps_;
  size_t position_ = 0;
};

}  // namespace estafet::cpu
