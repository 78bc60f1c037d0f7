#pragma once

#include "backend/cpu/context.h"
#include "backend/cpu/latent/kernels.h"
#include "backend/latent_ops.h"

// LatentOps says what these do.

namespace estafet::cpu::latent {

void attend(Context& context, const RowKernels& kernels, const LatentAttention& attention, Rows rows, Tensor queries,
            Tensor output);
void pool(Context& context, const RowKernels& kernels, const Pooling& pooling, Tensor values, Tensor gates);
void select(Context& context, const RowKernels& kernels, const LatentPart& keys, Rows rows, Tensor queries,
            Tensor weights, Tensor selection);

}  // namespace estafet::cpu::latent
