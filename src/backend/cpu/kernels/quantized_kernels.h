#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/cpu/kernels/float8_cell.h"
#include "backend/cpu/kernels/group_format.h"

// The inner loops for quantised weights and the 8-bit cache.

namespace estafet::cpu {

struct RowToPack;

inline constexpr int kMaxIntegerRows = 6;

// In a packed row, each group starts with a block that holds these words in place of terms.
enum GroupWord : uint8_t { kScaleWord, kStartWord, kTotalWord, kLateZeroWord, kGroupWords };

// A few packed rows times a pair of panels. A group's products are summed as integers, which is exact, and each
// output is one float32 chain through the groups, in order.
struct IntegerProduct {
  const std::byte* rows = nullptr;  // [block][row][16 terms]
  const std::byte* columns = nullptr;
  GroupFormat format;
  int groups = 0;
  float* sums = nullptr;  // kGroupColumns for each row
  bool resume = false;    // the chains start from `sums`, not from zero
  // With each group that is read, the next `prefetch_bytes` from here are fetched from memory. If this is null, as
  // many are fetched of what follows the columns, which suits a product that reads them once.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_bytes = 0;
  bool by_windows = false;  // they may be fetched a little further on, in another order
};

struct IntegerKernels {
  int row_block_bytes = 0;  // of 16 packed terms
  int max_rows = 0;
  std::array<void (*)(const IntegerProduct&), kMaxIntegerRows + 1> multiply{};  // by the number of rows
  // Rounds each group of the row to 8 bits under a scale of its own.
  void (*pack_row)(const RowToPack&, const GroupFormat&) = nullptr;
  // Runs the bare instructions on registers, and returns the number of operations.
  double (*run_at_peak)(int64_t rounds) = nullptr;

  int row_group_bytes(const GroupFormat& format) const { return (1 + format.terms / kBlockTerms) * row_block_bytes; }
};

// Rounds a plain panel, which is padded with zeros to whole groups, into one half of a quantised pair.
struct PanelToQuantize {
  const std::byte* panel = nullptr;
  DType dtype = DType::kFloat32;
  GroupFormat format;  // one of format_of()'s
  int groups = 0;
  std::byte* pair = nullptr;
  int first_column = 0;
  std::span<const GroupFeedback> feedback;  // none, or for nibbles one for each group
};

// Writes the values of some blocks of a quantised pair as two plain panels, one after the other.
struct BlocksToWiden {
  const std::byte* pair = nullptr;
  GroupFormat format;
  int first_block = 0;
  int blocks = 0;
  DType dtype = DType::kFloat32;  // bfloat16 only for FP8 codes
  std::byte* panels = nullptr;
};

struct QuantizedKernels {
  IntegerKernels bytes;
  IntegerKernels nibbles;
  // It gives the same codes on every instruction set.
  void (*quantize_panel)(const PanelToQuantize&) = nullptr;
  void (*widen_blocks)(const BlocksToWiden&) = nullptr;
  // Packs a row in float32, for the widened blocks of mixed groups.
  void (*pack_mixed_row)(const RowToPack&, const GroupFormat&) = nullptr;
  // Writes the bfloat16 cell that an 8-bit one stands for.
  void (*widen_cell)(const std::byte* cell, CellKind kind, int blocks, std::byte* widened) = nullptr;

  const IntegerKernels& for_codes(Codes codes) const { return codes == Codes::kNibbles ? nibbles : bytes; }
};

enum class VectorWidth : uint8_t { k128, k256, k512 };

bool has_integer_dot(VectorWidth width);

// With the CPU's integer dot product if it has one at this width, which changes the speed and no bit.
QuantizedKernels quantized_kernels(VectorWidth width);
// The 512-bit dot-product kernels with that one instruction emulated, for testing on x86 machines without it.
QuantizedKernels emulated_quantized_kernels();

}  // namespace estafet::cpu
