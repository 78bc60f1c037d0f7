#pragma once

#include <optional>

#include "cuda/command_queue.h"
#include "cuda/weights.h"

namespace estafet::cuda {

// Picks the kernels for a product. All of them give the same bits, so the choice is only one of speed.
class Products {
 public:
  Products(CommandQueue& queue, bool use_library) : queue_(queue), use_library_(use_library) {}

  void run(const DeviceLinear& linear, Tensor input, Tensor output, const LinearOptions& options);

  // For checks: takes this kernel wherever it can do the product, and the smallest tile elsewhere.
  void force(std::optional<KernelId> kernel) { forced_ = kernel; }

 private:
  KernelId choose(const ProductArguments& product) const;
  // Normalised, rounded to bfloat16 and aligned.
  Matrix prepared_input(const ProductArguments& product);
  void run_in_library(const ProductArguments& product);

  CommandQueue& queue_;
  bool use_library_;
  std::optional<KernelId> forced_;
  Allocation prepared_;
  Allocation ungated_;
};

}  // namespace estafet::cuda
