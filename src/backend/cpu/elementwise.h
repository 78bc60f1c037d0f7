#pragma once

#include <span>

#include "backend/cpu/host_values.h"
#include "backend/cpu/machine/machine.h"
#include "backend/tensor.h"

// See Backend for what these do.

namespace estafet::cpu {

void run_normalize(Machine& machine, const NormWeights& norm, Tensor input, Tensor output, bool accumulate);
void run_scale(Machine& machine, Tensor input, float factor, Tensor output, bool accumulate);
void run_sigmoid_gate(Machine& machine, Tensor gates, Tensor values);
void run_softcap(Machine& machine, float cap, Tensor values);
void run_multiply(Machine& machine, Tensor factors, Tensor values);
void run_add_positions(Machine& machine, std::span<const float> table, std::span<const int> positions, Tensor hidden);
void copy_tensor(Machine& machine, Tensor input, Tensor output);

}  // namespace estafet::cpu
