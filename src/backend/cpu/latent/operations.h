#pragma once

#include <memory>
#include <span>

#include "backend/cpu/context.h"
#include "backend/cpu/latent/kernels.h"
#include "backend/latent_ops.h"

// Each is the function of LatentOps with its name.

namespace estafet::cpu::latent {

void attend(Context& context, const RowKernels& kernels, const LatentAttention& attention, Rows rows, Tensor queries,
            Tensor output);
void project_heads(Context& context, std::span<const std::unique_ptr<Linear>> matrices, Tensor input, Tensor output);
void select(Context& context, const RowKernels& kernels, const LatentPart& keys, Rows rows, Tensor queries,
            Tensor weights, Tensor selection);

}  // namespace estafet::cpu::latent
