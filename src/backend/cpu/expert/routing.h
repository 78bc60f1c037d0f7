#pragma once

#include "backend/cpu/machine/machine.h"
#include "backend/cpu/step.h"
#include "backend/expert_ops.h"

namespace estafet::cpu {

void run_routing(Machine& machine, const Step& step, const Router& router, Rows rows, Tensor logits,
                 const Choices& choices);

}  // namespace estafet::cpu
