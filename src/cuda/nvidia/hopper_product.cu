// Large products on Hopper, by CUTLASS's wgmma kernel. Its persistent scheduler never splits a sum.
#include <cuda.h>
#include <cuda_runtime_api.h>

// CuTe calls the driver's library directly for this one thing, and the program must start where there is none.
#define cuDriverGetVersion(version) static_cast<CUresult>(cudaDriverGetVersion(version))

#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "cuda/nvidia/entry_points.h"

namespace estafet::cuda {
namespace {

using Operand = cutlass::bfloat16_t;
using Tile = cute::Shape<cute::_128, cute::_256, cute::_64>;
using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
using RowMajor = cutlass::layout::RowMajor;

template <typename Element>
constexpr int kAlignment = kCopyBytes / sizeof(Element);

// `Addend` is void where nothing is added to the sums.
template <typename Output, typename Addend>
struct HopperProduct {
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, Addend, RowMajor, kAlignment<Output>, Output,
      RowMajor, kAlignment<Output>, cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Operand, RowMajor, kAlignment<Operand>, Operand,
      cutlass::layout::ColumnMajor, kAlignment<Operand>, float, Tile, Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<static_cast<int>(sizeof(typename Epilogue::SharedStorage))>,
      cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue,
                                                      cutlass::gemm::PersistentScheduler>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

  static bool launch(const ProductArguments& product, int multiprocessors, cudaStream_t stream) {
    const auto stride_of = [](const Matrix& matrix) {
      return cute::make_stride(int64_t{matrix.stride}, cute::_1{}, int64_t{0});
    };
    auto* output = reinterpret_cast<Output*>(product.output.data.address);
    typename Gemm::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm,
        {product.tokens, product.outputs, product.depth, 1},
        {reinterpret_cast<const Operand*>(product.input.data.address), stride_of(product.input),
         reinterpret_cast<const Operand*>(product.projection.weights.data.address),
         stride_of(product.projection.weights)},
        {{}, output, stride_of(product.output), output, stride_of(product.output)}};
    arguments.epilogue.thread.alpha = 1;
    arguments.epilogue.thread.beta = product.accumulate ? 1 : 0;
    arguments.hw_info.sm_count = multiprocessors;
    if (Gemm::can_implement(arguments) != cutlass::Status::kSuccess) return false;
    return Gemm::get_workspace_size(arguments) == 0 &&
           Gemm().run(arguments, nullptr, stream) == cutlass::Status::kSuccess;
  }
};

}  // namespace

bool launch_hopper_product(const ProductArguments& arguments, int multiprocessors, cudaStream_t stream) {
  if (arguments.output.is_bfloat16) return HopperProduct<Operand, void>::launch(arguments, multiprocessors, stream);
  return HopperProduct<float, float>::launch(arguments, multiprocessors, stream);
}

}  // namespace estafet::cuda
