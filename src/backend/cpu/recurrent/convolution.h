#pragma once

#include "backend/cpu/context.h"
#include "backend/recurrent_ops.h"

namespace estafet::cpu {

void run_convolution(Context& context, const Convolution& convolution, const Values& taps, const Values* bias,
                     Tensor input, Tensor output);

}  // namespace estafet::cpu
