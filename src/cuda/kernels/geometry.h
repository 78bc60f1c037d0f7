#pragma once

#include <array>

// The shapes that the hardware dictates, and the tiles that the kernels build from them.
namespace estafet::cuda {

inline constexpr int kWarpSize = 32;
// One matrix instruction multiplies kMmaRows x kMmaDepth by kMmaDepth x kMmaColumns.
inline constexpr int kMmaRows = 16;
inline constexpr int kMmaColumns = 8;
inline constexpr int kMmaDepth = 16;
// The lanes that hold one row of a fragment.
inline constexpr int kLanesPerRow = 4;
// The bytes of one asynchronous copy, and the alignment that it needs.
inline constexpr int kCopyBytes = 16;
// What every supported GPU grants a block.
inline constexpr int kMostSharedBytes = 99 * 1024;

// A block's share of a product: `weights` rows of the matrix by `tokens` rows of the input, `depth` terms a stage.
struct ProductTile {
  int weights = 0;
  int tokens = 0;
  int depth = 0;
  int stages = 0;
  // The warps that multiply, along each side. Any others only load.
  int weight_warps = 1;
  int token_warps = 1;
  int coded_stages = 0;  // in place of `stages`, for quantised weights

  // The padding puts the eight rows of a fragment in different banks.
  constexpr int pitch() const { return 2 * depth + kCopyBytes; }
  // A byte for each code, and at most two float32 factors for every kMmaDepth of them.
  constexpr int coded_stage_bytes() const { return weights * depth / kMmaDepth * (kMmaDepth + 8); }
  // Codes are widened into two buffers in turn. A resident input has no part in the stages.
  constexpr int shared_bytes(bool coded, bool resident) const {
    const int input = resident ? 0 : tokens * pitch();
    return coded ? 2 * weights * pitch() + coded_stages * (coded_stage_bytes() + input)
                 : stages * (weights * pitch() + input);
  }
};

inline constexpr int kProductThreads = 128;
// Smallest first. A product is never split along its depth, so small tiles and deep stages must fill the GPU.
inline constexpr std::array<ProductTile, 4> kProductTiles{
    {{16, 8, 256, 4, 1, 1, 7}, {32, 32, 128, 5, 2, 2, 5}, {64, 64, 64, 5, 2, 2, 5}, {128, 128, 32, 4, 2, 2, 4}}};

// The cache's cells are the CPU's: 16 tokens, in blocks of 16 elements of the head.
inline constexpr int kCellTokens = 16;
inline constexpr int kCellBlockElements = 16;
inline constexpr int kCellBlockBytes = 2 * kCellTokens * kCellBlockElements;
// An 8-bit cell has blocks of half the size, and behind them a word with each token's scale.
inline constexpr int kCellScaleBytes = 4 * kCellTokens;

// Attention's sums are cut at multiples of these two, whatever the batch, so both are part of the arithmetic.
inline constexpr int kStepKeys = 32;
inline constexpr int kSpanKeys = 256;

// A block's share of attention. Each warp has kMmaRows queries, and smaller heads are padded to `head_size`.
struct AttentionTile {
  int head_size = 0;
  int warps = 0;

  // Where the cells of keys and of values are, for two spans.
  static constexpr int kAddressBytes = 2 * 2 * kSpanKeys / kCellTokens * sizeof(void*);

  constexpr int queries() const { return warps * kMmaRows; }
  // The sums of a larger head would not fit in registers, so several blocks each make a slice of it.
  constexpr int slice() const { return head_size <= 128 ? head_size : 64; }
  constexpr int slices() const { return head_size / slice(); }
  constexpr int stages() const { return head_size <= 256 ? 3 : 2; }
  constexpr int stage_bytes(bool float8) const {
    const int elements = kStepKeys * (head_size + slice());
    return float8 ? elements + 2 * kStepKeys / kCellTokens * kCellScaleBytes : 2 * elements;
  }
  // The queries of the largest head do not all fit in registers. Eight warps have no room to share more of them.
  constexpr int shared_query_blocks() const { return head_size <= 256 ? 0 : (warps == 1 ? 10 : 6); }
  constexpr int shared_bytes(bool float8) const {
    return stages() * stage_bytes(float8) + kAddressBytes + shared_query_blocks() * warps * kCellBlockBytes;
  }
};

// For each head size, the tile for decoding and then that for prompts.
inline constexpr std::array<AttentionTile, 8> kAttentionTiles{
    {{64, 1}, {64, 8}, {128, 1}, {128, 8}, {256, 1}, {256, 8}, {512, 1}, {512, 8}}};
inline constexpr int kLargestHead = kAttentionTiles.back().head_size;
// Heads up to this size are turned and cached by a kernel with fewer registers.
inline constexpr int kUsualHead = 256;

inline constexpr int kRowThreads = 128;
inline constexpr int kNormSharedBytes = kRowThreads / kWarpSize * sizeof(float);
inline constexpr int kSampleThreads = 1024;
inline constexpr int kSampleSharedBytes = 9 * 1024;

}  // namespace estafet::cuda
