#pragma once

#include "backend/cpu/context.h"
#include "backend/recurrent_ops.h"

namespace estafet::cpu {

// A cell has a row of one head's channels for each token of the history, the oldest first.
Part convolution_part(const Convolution& convolution);

void run_convolution(Context& context, const Convolution& convolution, const Values& taps, const Values* bias,
                     Tensor input, Tensor output);

}  // namespace estafet::cpu
