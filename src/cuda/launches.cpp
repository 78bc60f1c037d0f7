#include "cuda/launches.h"

#include <algorithm>

#include "base/error.h"
#include "base/types.h"

namespace estafet::cuda {

Launch make_copy_launch(std::span<const DeviceRun> runs, Global<const DeviceRun> on_device) {
  constexpr int64_t kBytesPerBlock = int64_t{32} << 10U;
  constexpr int64_t kEnoughBlocks = 4096;
  int64_t largest = 1;
  for (const DeviceRun& run : runs) largest = std::max(largest, run.bytes * run.count);
  const int64_t blocks = std::min(ceil_div(largest, kBytesPerBlock), ceil_div<int64_t>(kEnoughBlocks, count_of(runs)));
  return make_launch(KernelId::kCopy, static_cast<int>(blocks) * count_of(runs), 0, CopyArguments{on_device, blocks});
}

DeviceRun run_that_packs(Tensor tensor, Global<std::byte> packed) {
  return {{static_cast<std::byte*>(tensor.data)},
          packed,
          tensor.row_bytes(),
          tensor.rows,
          tensor.stride_bytes(),
          tensor.row_bytes()};
}

DeviceRun run_that_unpacks(Global<const std::byte> packed, Tensor tensor) {
  return {packed,
          {static_cast<std::byte*>(tensor.data)},
          tensor.row_bytes(),
          tensor.rows,
          tensor.row_bytes(),
          tensor.stride_bytes()};
}

Matrix matrix_of(Tensor tensor) {
  ESTAFET_CHECK(tensor.dtype == DType::kFloat32 || tensor.dtype == DType::kBFloat16);
  return {
      {static_cast<std::byte*>(tensor.data)}, static_cast<int32_t>(tensor.stride), tensor.dtype == DType::kBFloat16};
}

bool is_aligned(const Matrix& matrix) {
  const uint64_t pitch = static_cast<uint64_t>(matrix.stride) * (matrix.is_bfloat16 ? 2 : 4);
  return (reinterpret_cast<uintptr_t>(matrix.data.address) | pitch) % kCopyBytes == 0;
}

}  // namespace estafet::cuda
