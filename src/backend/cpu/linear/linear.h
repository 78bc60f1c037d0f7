#pragma once

#include "backend/backend.h"
#include "backend/cpu/linear/weights.h"
#include "backend/cpu/machine/machine.h"

namespace estafet::cpu {

// `norm` may be null. `scratch` receives the packed input.
void run_linear(Machine& machine, Scratch& scratch, const PackedLinear& weights, const NormWeights* norm, Tensor input,
                Tensor output, bool accumulate);

}  // namespace estafet::cpu
