#include "emulator/kernels.h"

#include <algorithm>
#include <unordered_map>

#include "base/dtype.h"
#include "base/error.h"
#include "cuda/kernels/product_arguments.h"
#include "emulator/settings.h"

namespace estafet::emulator {
namespace {

std::unordered_map<cuda::KernelId, HostKernel>& host_kernels() {
  static std::unordered_map<cuda::KernelId, HostKernel> table;
  return table;
}

// Null unless the library would take the matrix.
std::byte* library_operand(const DeviceMemory& memory, const cuda::Matrix& matrix, int64_t rows, int64_t columns) {
  const int64_t size = matrix.is_bfloat16 ? 2 : 4;
  const uint64_t low_bits =
      reinterpret_cast<uintptr_t>(matrix.data.address) | (matrix.stride * size) | (columns * size);
  if (low_bits % cuda::kCopyBytes != 0) return nullptr;
  return memory.find(matrix.data.address, ((rows - 1) * matrix.stride + columns) * size);
}

float library_sum(const uint16_t* input, const uint16_t* weights, int depth) {
  const int run = settings().planted == Planted::kLibraryRounding ? cuda::kMmaDepth / 2 : cuda::kMmaDepth;
  float sum = 0;
  for (int first = 0; first < depth; first += run) {
    float part = 0;
    for (int term = first; term < std::min(first + run, depth); ++term) {
      part += bfloat16_to_float(input[term]) * bfloat16_to_float(weights[term]);
    }
    sum += part;
  }
  return sum;
}

// It stands in for CUTLASS, whose kernels cannot run here, so that the host code around them does.
std::optional<std::string> library_product(const cuda::ProductArguments& product, const DeviceMemory& memory) {
  const auto* input =
      reinterpret_cast<uint16_t*>(library_operand(memory, product.input, product.tokens, product.depth));
  const auto* weights =
      reinterpret_cast<uint16_t*>(library_operand(memory, product.projection.weights, product.outputs, product.depth));
  std::byte* output = library_operand(memory, product.output, product.tokens, product.outputs);
  if (input == nullptr || weights == nullptr || output == nullptr || !product.input.is_bfloat16 ||
      product.projection.biases || product.epilogue != cuda::Epilogue::kNone || product.projection.is_coded() ||
      product.bank.projections || product.norm.gains || (product.accumulate && product.output.is_bfloat16)) {
    return "a product that the library does not take";
  }
  for (int64_t token = 0; token < product.tokens; ++token) {
    for (int64_t row = 0; row < product.outputs; ++row) {
      const float sum = library_sum(input + token * product.input.stride,
                                    weights + row * product.projection.weights.stride, product.depth);
      const int64_t index = token * product.output.stride + row;
      if (product.output.is_bfloat16) {
        reinterpret_cast<uint16_t*>(output)[index] = float_to_bfloat16(sum);
      } else {
        float& value = reinterpret_cast<float*>(output)[index];
        value = product.accumulate ? sum + value : sum;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

void add_host_kernel(cuda::KernelId id, HostKernel kernel) { ESTAFET_CHECK(host_kernels().emplace(id, kernel).second); }

std::vector<cuda::KernelId> kernels_never_run() {
  std::vector<cuda::KernelId> ids;
  for (const auto& [id, kernel] : host_kernels()) {
    if (!kernel.has_run) ids.push_back(id);
  }
  std::ranges::sort(ids);
  return ids;
}

std::optional<std::string> execute(const cuda::Launch& launch, const DeviceMemory& memory) {
  alignas(16) const auto arguments = launch.arguments;
  if (launch.kernel == cuda::kLibraryProduct) {
    ++counts().library_products;
    return library_product(*reinterpret_cast<const cuda::ProductArguments*>(arguments.data()), memory);
  }
  if (!host_kernels().contains(launch.kernel)) return "a launch of a kernel that no table lists";
  HostKernel& kernel = host_kernels().at(launch.kernel);
  kernel.has_run = true;
  if (launch.argument_bytes != kernel.argument_bytes) return "a launch with another kernel's arguments";
  if (launch.blocks <= 0 || launch.shared_bytes > cuda::kMostSharedBytes) return "a launch past the limits";
  planted_now = settings().planted;
  return run_kernel({kernel.run, arguments.data(), kernel.threads, launch.blocks, launch.shared_bytes}, memory,
                    settings().order);
}

}  // namespace estafet::emulator
