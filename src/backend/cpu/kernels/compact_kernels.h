#pragma once

#include <array>
#include <cstddef>

#include "backend/cpu/kernels/compact_format.h"
#include "backend/cpu/kernels/quantized_kernels.h"

// The inner loops that read CompactFormat.

namespace estafet::cpu {

// Writes some runs of a pair as format->groups.
struct RunsToExpand {
  const CompactFormat* format = nullptr;
  const std::byte* pair = nullptr;
  int first_run = 0;
  int runs = 0;
  std::byte* groups = nullptr;
};

// Rows that are packed for format->groups, times a whole pair. The sums have the bits of the IntegerProduct with the
// expanded pair.
struct CompactProduct {
  const CompactFormat* format = nullptr;
  const std::byte* rows = nullptr;
  const std::byte* pair = nullptr;
  int runs = 0;
  float* sums = nullptr;  // kGroupColumns for each row
};

struct CompactKernels {
  void (*expand)(const RunsToExpand&) = nullptr;
  IntegerKernels expanded;  // they always need an address to prefetch from
  // By the number of rows. Where there is none, the pair is expanded.
  std::array<void (*)(const CompactProduct&), kMaxIntegerRows + 1> multiply{};
};

// By CodeLayout.
using CompactKernelTable = std::array<CompactKernels, kCodeLayouts>;

// As for quantized_kernels(), the CPU's integer dot product changes the speed and no bit.
CompactKernelTable compact_kernels(VectorWidth width);

}  // namespace estafet::cpu
