#pragma once

#include "backend/cache_parts.h"
#include "base/error.h"
#include "cuda/head_pass.h"
#include "cuda/products.h"
#include "cuda/sampler.h"

namespace estafet::cuda {

// What the mixers' operations need of their backend.
struct MixerContext {
  CommandQueue& queue;
  const StepPlan& plan;
  HeadPass& heads;
  Products& products;
  const Sampler& sampler;
  const CacheFormat& format;

  // First launches any rotations that HeadPass is still gathering, to keep the order of the operations.
  template <typename Arguments>
  void launch(KernelId kernel, int blocks, int shared_bytes, const Arguments& arguments) const {
    heads.launch();
    queue.launch(kernel, blocks, shared_bytes, arguments);
  }
};

// For the kernels that have a thread for each column of each row, or a warp for each task.
inline int blocks_for_columns(int rows, int columns) { return rows * ceil_div(columns, kRowThreads); }
inline int blocks_for_warps(int tasks) { return ceil_div(tasks, kRowThreads / kWarpSize); }

// These abort unless the shape is as given.
inline Matrix float_matrix(Tensor tensor, int rows, int columns) {
  ESTAFET_CHECK(tensor.dtype == DType::kFloat32 && tensor.rows == rows && tensor.columns == columns);
  return matrix_of(tensor);
}

inline Global<const float> counted_floats(const Values& values, int count) {
  const Allocation& memory = static_cast<const DeviceValues&>(values).values;
  ESTAFET_CHECK(memory.size() == count * sizeof(float));
  return memory.as<const float>();
}

}  // namespace estafet::cuda
