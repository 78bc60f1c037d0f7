#pragma once

#include <array>

#include "cuda/kernels/arguments.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace estafet::cuda {

// Smaller heads are padded to the next of these.
inline constexpr std::array kSegmentHeadSizes{32, 64, 80, 128};
inline constexpr KernelId kSegmentAttention = kernel_id("segment attention");  // one for each of kSegmentHeadSizes
inline constexpr KernelId kTurnHeads = kernel_id("turn heads");
inline constexpr KernelId kAverageRows = kernel_id("average rows");

inline constexpr int kSegmentWarps = 4;
inline constexpr int kSegmentTileQueries = kSegmentWarps * kMmaRows;
// The softmax is rescaled at multiples of this from a segment's start, so it is part of the arithmetic.
inline constexpr int kSegmentStepKeys = 64;

// Of a staged key or value. The padding puts the eight rows of a fragment in different banks.
constexpr int segment_pitch(int head_size) { return 2 * head_size + kCopyBytes; }
constexpr int segment_shared_bytes(int head_size) { return 2 * kSegmentStepKeys * segment_pitch(head_size); }

struct RowSpan {
  int32_t first = 0;
  int32_t count = 0;
};

// Up to kSegmentTileQueries queries.
struct SegmentTile {
  RowSpan segment;
  int32_t position = 0;  // of the first query, in the segment
};

// A block for each head of each tile.
struct SegmentAttentionArguments {
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix output;
  Global<const SegmentTile> tiles;
  int32_t heads = 0;
  int32_t head_size = 0;
  int32_t reach = 0;  // never 0, and at most the number of rows
  float scale = 1;    // gives powers of two
};

// A block for each row.
struct TurnHeadsArguments {
  Matrix turns;
  Matrix heads;
  int32_t pairs = 0;
  int32_t head_size = 0;
  int64_t head_count = 0;
};

// A block for each kRowThreads columns of each segment.
struct AverageRowsArguments {
  Matrix input;
  Matrix output;
  Global<const RowSpan> segments;
  int64_t columns = 0;
};

}  // namespace estafet::cuda

#pragma GCC diagnostic pop
