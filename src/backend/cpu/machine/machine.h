#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/compact_kernels.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/machine/topology.h"
#include "base/mapped_memory.h"
#include "base/thread_pool.h"
#include "base/types.h"
#include "cache/part.h"

namespace estafet::cpu {

// Page-aligned memory that grows to the largest request, and loses its content when it does.
class Scratch {
 public:
  template <typename T>
  T* reserve(int64_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes > memory_.size()) memory_ = MappedMemory(std::bit_ceil(bytes));
    return reinterpret_cast<T*>(memory_.data());
  }

 private:
  MappedMemory memory_;
};

// Cuts `total` into the fewest pieces of at most `largest`, which differ by at most one.
class EvenSplit {
 public:
  EvenSplit(int total, int largest)
      : count_(ceil_div(total, largest)), base_(count_ > 0 ? total / count_ : 0), longer_(total - base_ * count_) {}

  int count() const { return count_; }
  Range operator[](int piece) const { return {begin_of(piece), begin_of(piece + 1)}; }

 private:
  int begin_of(int piece) const { return piece * base_ + (piece < longer_ ? piece : longer_); }

  int count_;
  int base_;
  int longer_;
};

// Runs body(row) for each row, in tasks that are large enough to be worth another thread.
template <typename Body>
void for_each_row(ThreadPool& pool, int rows, int columns, const Body& body) {
  constexpr int kElementsPerTask = 8192;
  const EvenSplit tasks(rows, ceil_div(kElementsPerTask, columns));
  pool.run(tasks.count(), [&](int task, int /*thread*/) {
    for (int row = tasks[task].begin; row < tasks[task].end; ++row) body(row);
  });
}

// Of rows of float32. It is an odd number of cache lines, so that a column's elements do not compete for one cache set.
inline int64_t padded_stride(int columns) { return int64_t{ceil_div(columns, kPanelColumns) | 1} * kPanelColumns; }

// What every operation runs on.
struct Machine {
  ThreadPool pool;
  InstructionSet instructions;
  DType dtype;
  Quantization quantization;
  bool float8_cache;
  Topology topology;
  int64_t second_level_bytes = topology.second_level_bytes();
  bool unaided_sweeps = sweeps_best_unaided();

  const Kernels& kernels() const { return instructions.kernels; }
  const QuantizedKernels& quantized() const { return instructions.quantized; }
  const CompactKernels& compact(CodeLayout layout) const { return instructions.compact[static_cast<size_t>(layout)]; }
  // Of cached keys and values, as products read them.
  DType cached_panel_dtype() const { return float8_cache ? DType::kBFloat16 : dtype; }
  const ProductKernels& products_for(DType panel_dtype) const {
    if (panel_dtype == DType::kFloat32) return kernels().float32;
    return dtype == DType::kFloat32 ? kernels().widening : kernels().bfloat16;
  }
};

}  // namespace estafet::cpu
