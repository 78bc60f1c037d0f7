#pragma once

#include "backend/cpu/kernels/kernels.h"

// The inner loops on Arm's matrix instructions. The caller makes sure that the processor has them.

namespace estafet::cpu {

// With the BF16 extension.
ProductKernels bfloat16_matrix_products();

// With the I8MM extension, which changes the speed and no bit.
QuantizedKernels quantized_matrix_kernels();
CompactKernelTable compact_matrix_kernels();

}  // namespace estafet::cpu
