#pragma once

#include <span>
#include <string_view>

#include "backend/cpu/kernels/kernels.h"

// Each architecture has one file that defines instruction_set_names() and runnable_instruction_sets().

namespace estafet::cpu {

// All of this architecture's, best first.
std::span<const std::string_view> instruction_set_names();

#if defined(__aarch64__)
// Those that every AArch64 processor runs.
Kernels neon_kernels();

// The inner loops on Arm's matrix instructions. The caller makes sure that the processor has them.
// With the BF16 extension.
ProductKernels bfloat16_matrix_products();
// With the I8MM extension, which changes the speed and no bit.
QuantizedKernels quantized_matrix_kernels();
CompactKernelTable compact_matrix_kernels();
#endif

}  // namespace estafet::cpu
