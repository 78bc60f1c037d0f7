#if defined(__aarch64__)
#include "backend/cpu/kernels/architecture.h"

// The instructions are written in assembly, so the baseline is the only target.
#include "backend/cpu/kernels/width_targets.h"
// These bring in Highway, which has to come after that.
#include "backend/cpu/kernels/arm_integer_product-inl.h"
#include "backend/cpu/kernels/arm_product-inl.h"
#include "backend/cpu/kernels/compact_product-inl.h"

namespace estafet::cpu {

using namespace HWY_NAMESPACE;
using MatrixBytes = ByMatrices<DotBytes<MixedSigns>>;
using MatrixNibbles = ByMatrices<DotNibbles<MixedSigns>>;

ProductKernels bfloat16_matrix_products() { return matrix_products(std::make_integer_sequence<int, kMatrixRows>()); }

QuantizedKernels quantized_matrix_kernels() {
  QuantizedKernels kernels = kernels_with<MatrixBytes, MatrixNibbles>();
  kernels.bytes.run_at_peak = kernels.nibbles.run_at_peak = &run_integer_matrices_at_peak;
  return kernels;
}

CompactKernelTable compact_matrix_kernels() { return compact_kernels_with<MatrixBytes, MatrixBytes>(); }

}  // namespace estafet::cpu
#endif
