#pragma once

#include <optional>

#include "backend/expert_ops.h"
#include "cuda/command_queue.h"
#include "cuda/weights.h"

namespace estafet::cuda {

// Some tokens' choices of experts in grouped order, as the device knows them.
struct GroupedRows {
  int rows = 0;
  int tile = 0;   // of kProductTiles
  int slots = 0;  // at least as many as the experts' rows fill
  Global<const int32_t> row_experts;
  // Both are null for a single token, whose rows are a slot each.
  Global<const int32_t> row_tokens;
  Global<const ExpertTile> tiles;
};

// Picks the kernels for a product. All of them give the same bits, so the choice is only one of speed.
class Products {
 public:
  Products(CommandQueue& queue, HostCopier& copier, bool use_library)
      : queue_(queue), copier_(copier), use_library_(use_library) {}

  void run(const DeviceLinear& linear, Tensor input, Tensor output, const LinearOptions& options);
  // Both tensors have an equal share of columns for each matrix, whose inputs and outputs are the first of them.
  void run_heads(ExpertBank matrices, Tensor input, Tensor output);
  // The input has a row for each token if `by_token`, and is grouped otherwise.
  void run_grouped(const GroupedRows& grouped, ExpertBank bank, bool by_token, Tensor input, Tensor output);
  // As Backend::embed(). `last_samples` may be null if no id stands for one.
  void look_up(const DeviceLinear& table, Range held, Global<const int32_t> ids, Global<const int32_t> last_samples,
               Tensor output);

  // The tile for so many grouped rows.
  int grouped_tile(int rows, int experts) const;
  // What it may take to hand a quantised matrix of so many weights to the library.
  int64_t widening_bytes(int64_t weights) const;

  // For checks: takes this kernel, or its twin for quantised weights, wherever it can do the product, and the smallest
  // tile elsewhere.
  void force(std::optional<KernelId> kernel) { forced_ = kernel; }

 private:
  void run_part(ProductArguments product);
  KernelId choose(const ProductArguments& product, int repeats) const;
  // `slots` counts tiles of tokens.
  void launch(KernelId kernel, bool coded, int slots, const ProductArguments& product);
  void launch_bank(KernelId kernel, const BankTable& table, int slots, const ProductArguments& product);
  const BankTable& table_of(ExpertBank bank);
  // These two give so many rows that are normalised, rounded to bfloat16 and aligned.
  Matrix prepared_input(const ProductArguments& product, int rows);
  Matrix arranged_input(ArrangeArguments arguments, int rows);
  Matrix input_buffer(int rows, int depth);
  void run_in_library(ProductArguments product);

  CommandQueue& queue_;
  HostCopier& copier_;
  bool use_library_;
  std::optional<KernelId> forced_;
  Allocation prepared_;
  Allocation ungated_;
  Allocation widened_;
};

}  // namespace estafet::cuda
