#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/cache_parts.h"
#include "backend/cpu/kernels/quantized_kernels.h"
#include "base/dtype.h"

// The inner loops of latent attention that are not products.

namespace estafet::cpu::latent {

// Sixteen plain rows, and where their panels go.
struct RowsToPack {
  const std::byte* const* rows = nullptr;
  DType dtype = DType::kFloat32;
  int blocks = 0;  // of each row
  std::byte* panels = nullptr;
  int64_t block_stride = 0;  // bytes
};

// For each of some columns, a softmax over tokens that is not yet normalised. Its scores are in base 2.
struct RunningPool {
  std::array<float, kPooledColumns> maxima;
  std::array<float, kPooledColumns> totals;
  std::array<float, kPooledColumns> sums;
};

struct PooledToken {
  const float* values = nullptr;
  const float* gates = nullptr;  // both are null for a plain mean
  const float* biases = nullptr;
  int count = 0;
  bool first = false;  // what the pool holds does not count
};

struct RowKernels {
  // One panel, with a column for each row.
  void (*pack_keys)(const RowsToPack&) = nullptr;
  // For each block of the rows' elements, a block with a term for each row.
  void (*pack_values)(const RowsToPack&) = nullptr;
  // Writes the bfloat16 row that an 8-bit one stands for.
  void (*widen_row)(const std::byte* cell, int blocks, std::byte* widened) = nullptr;
  // sums += weight * max(0, scores), over whole blocks.
  void (*add_rectified)(const float* scores, int blocks, float weight, float* sums) = nullptr;
  void (*add_to_pool)(const PooledToken& token, RunningPool& pool) = nullptr;
};

RowKernels row_kernels(VectorWidth width);

}  // namespace estafet::cpu::latent
