#pragma once

#include <cstdint>

#include "backend/cpu/kernels/compact_kernels.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/machine/scratch.h"
#include "backend/cpu/machine/tasks.h"
#include "backend/cpu/machine/topology.h"
#include "base/thread_pool.h"

namespace estafet::cpu {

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
