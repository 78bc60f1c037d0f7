#pragma once

#include "backend/backend.h"
#include "backend/cpu/linear/weights.h"
#include "backend/cpu/machine/machine.h"

namespace estafet::cpu {

// `norm` may be null. `scratch` receives the packed input. `input_rows` is as for LinearProduct::pack_tile().
void run_linear(Machine& machine, Scratch& scratch, const PackedLinear& weights, const NormWeights* norm, Tensor input,
                Tensor output, bool accumulate, const int* input_rows = nullptr);

}  // namespace estafet::cpu
