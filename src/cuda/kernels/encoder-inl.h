#pragma once

#include "cuda/kernels/common-inl.h"
#include "cuda/kernels/encoder_arguments.h"

namespace estafet::cuda {

// Attention within a segment, in both directions. Tiles and steps are counted from the segment's start, so nothing
// depends on the other segments.
template <int kSizeIndex>
class PackedAttention {
 public:
  using Arguments = SegmentAttentionArguments;
  static constexpr int kThreads = kSegmentWarps * kWarpSize;
  static constexpr int kLeastBlocks = 1;

  static ESTAFET_DEVICE void run(const Arguments& arguments) { PackedAttention(arguments).attend(); }

 private:
  static constexpr int kHeadSize = kSegmentHeadSizes[kSizeIndex];
  static constexpr int kDepths = kHeadSize / kMmaDepth;
  static constexpr int kPitch = segment_pitch(kHeadSize);
  static constexpr int kKeyFragments = kSegmentStepKeys / kMmaColumns;
  static constexpr int kValueFragments = kHeadSize / kMmaColumns;
  // Finite, so that the difference of two empty peaks is 0 and not NaN.
  static constexpr float kEmptyPeak = -1e30F;

  // Of the lane's two queries: the upper one in elements 0 and 1 of each fragment, and the lower one in 2 and 3.
  struct Running {
    float peaks[2] = {kEmptyPeak, kEmptyPeak};
    float totals[2] = {};  // still in four parts, one in each lane of a row
    float sums[kValueFragments][4] = {};
  };

  ESTAFET_DEVICE explicit PackedAttention(const Arguments& arguments)
      : arguments_(arguments),
        tile_(arguments.tiles[block_index() / arguments.heads]),
        column_(block_index() % arguments.heads * arguments.head_size) {}

  static ESTAFET_DEVICE std::byte* staged_keys() { return shared_memory(); }
  static ESTAFET_DEVICE std::byte* staged_values() { return shared_memory() + kSegmentStepKeys * kPitch; }
  // The first of the lane's two neighbouring columns in a fragment.
  static ESTAFET_DEVICE int own_column() { return 2 * (lane_index() % kLanesPerRow); }

  ESTAFET_DEVICE int position_of(int half) const {
    return tile_.position + warp_index() * kMmaRows + half * (kMmaRows / 2) + lane_index() / kLanesPerRow;
  }

  // Two neighbouring elements of a head, or zeros outside the segment or the head.
  ESTAFET_DEVICE uint32_t pair_of(const Matrix& heads, int position, int element) const {
    if (position >= tile_.segment.count || element >= arguments_.head_size) return 0;
    const Global<float> pair =
        heads.data.as<float>() + (int64_t{tile_.segment.first + position} * heads.stride + column_ + element);
    return pack_bfloat16(pair[0], pair[1]);
  }

  ESTAFET_DEVICE void attend() const {
    uint32_t queries[kDepths][4];
    ESTAFET_UNROLL
    for (int i = 0; i < 4 * kDepths; ++i) {
      queries[i / 4][i % 4] = pair_of(arguments_.queries, position_of(i % 2), i / 2 * kMmaColumns + own_column());
    }
    const int begin = greater(tile_.position - arguments_.reach, 0) / kSegmentStepKeys * kSegmentStepKeys;
    const int end = lesser(tile_.position + kSegmentTileQueries + arguments_.reach, tile_.segment.count);
    const bool has_queries = tile_.position + warp_index() * kMmaRows < tile_.segment.count;
    Running running;
    for (int first = begin; first < end; first += kSegmentStepKeys) {
      stage(arguments_.keys, first, staged_keys());
      stage(arguments_.values, first, staged_values());
      sync_block();
      if (has_queries) add_step(first, queries, running);
      sync_block();
    }
    if (has_queries) write_results(running);
  }

  // All loads come before the first store, so that they overlap.
  ESTAFET_DEVICE void stage(const Matrix& heads, int first, std::byte* staged) const {
    constexpr int kPairs = kHeadSize / 2;
    constexpr int kBatch = 4;
    static_assert(kSegmentStepKeys * kPairs % (kBatch * kThreads) == 0);
    for (int index = thread_index(); index < kSegmentStepKeys * kPairs; index += kBatch * kThreads) {
      uint32_t pairs[kBatch];
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int own = index + i * kThreads;
        pairs[i] = pair_of(heads, first + own / kPairs, own % kPairs * 2);
      }
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int own = index + i * kThreads;
        reinterpret_cast<uint32_t*>(staged + own / kPairs * kPitch)[own % kPairs] = pairs[i];
      }
    }
  }

  ESTAFET_DEVICE void add_step(int first, const uint32_t (&queries)[kDepths][4], Running& running) const {
    const int lane = lane_index();
    float scores[kKeyFragments][4] = {};
    const std::byte* keys = staged_keys() + (lane / 16 * 8 + lane % 8) * kPitch + lane / 8 % 2 * kCopyBytes;
    ESTAFET_UNROLL
    for (int depth = 0; depth < kDepths; ++depth) {
      ESTAFET_UNROLL
      for (int fragment = 0; fragment < kKeyFragments; fragment += 2) {
        uint32_t b[4];
        load_matrices(b, keys + fragment * kMmaColumns * kPitch + depth * 2 * kMmaDepth);
        multiply_add(scores[fragment], queries[depth], b[0], b[1]);
        multiply_add(scores[fragment + 1], queries[depth], b[2], b[3]);
      }
    }
    weigh(first, scores, running);
    const std::byte* values = staged_values() + lane % 16 * kPitch + lane / 16 * kCopyBytes;
    ESTAFET_UNROLL
    for (int depth = 0; depth < kSegmentStepKeys / kMmaDepth; ++depth) {
      uint32_t weights[4];
      ESTAFET_UNROLL
      for (int i = 0; i < 4; ++i) {
        weights[i] = pack_bfloat16(scores[2 * depth + i / 2][i % 2 * 2], scores[2 * depth + i / 2][i % 2 * 2 + 1]);
      }
      ESTAFET_UNROLL
      for (int fragment = 0; fragment < kValueFragments; fragment += 2) {
        uint32_t b[4];
        load_transposed_matrices(b, values + depth * kMmaDepth * kPitch + fragment * 2 * kMmaColumns);
        multiply_add(running.sums[fragment], weights, b[0], b[1]);
        multiply_add(running.sums[fragment + 1], weights, b[2], b[3]);
      }
    }
  }

  // Turns the scores into weights, and brings what has been summed so far to their peak.
  ESTAFET_DEVICE void weigh(int first, float (&scores)[kKeyFragments][4], Running& running) const {
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int begin = position_of(half) - arguments_.reach;
      const int end = lesser(position_of(half) + arguments_.reach + 1, tile_.segment.count);
      float peak = running.peaks[half];
      ESTAFET_UNROLL
      for (int i = 0; i < 2 * kKeyFragments; ++i) {
        const int key = first + i / 2 * kMmaColumns + own_column() + i % 2;
        float& score = scores[i / 2][2 * half + i % 2];
        score = key >= begin && key < end ? score * arguments_.scale : kMinusInfinity;
        peak = fmaxf(peak, score);
      }
      peak = largest_of_lanes<kLanesPerRow>(peak);
      const float shrink = power_of_two(running.peaks[half] - peak);
      running.peaks[half] = peak;
      running.totals[half] *= shrink;
      ESTAFET_UNROLL
      for (int i = 0; i < 2 * kKeyFragments; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = power_of_two(score - peak);
        running.totals[half] += score;
      }
      ESTAFET_UNROLL
      for (int i = 0; i < 2 * kValueFragments; ++i) running.sums[i / 2][2 * half + i % 2] *= shrink;
    }
  }

  ESTAFET_DEVICE void write_results(const Running& running) const {
    ESTAFET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float factor = reciprocal(sum_of_lanes<kLanesPerRow>(running.totals[half]));
      ESTAFET_UNROLL
      for (int i = 0; i < 2 * kValueFragments; ++i) {
        const int element = i / 2 * kMmaColumns + own_column() + i % 2;
        if (position_of(half) >= tile_.segment.count || element >= arguments_.head_size) continue;
        store(arguments_.output, tile_.segment.first + position_of(half), column_ + element,
              running.sums[i / 2][2 * half + i % 2] * factor);
      }
    }
  }

  const Arguments& arguments_;
  SegmentTile tile_;
  int column_;
};

struct TurnHeads {
  using Arguments = TurnHeadsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int row = block_index();
    const int pairs = arguments.pairs;
    for (int index = thread_index(); index < arguments.head_count * pairs; index += kThreads) {
      const int column = index / pairs * arguments.head_size + index % pairs;
      const float cosine = load(arguments.turns, row, index % pairs);
      const float sine = load(arguments.turns, row, pairs + index % pairs);
      const float x = load(arguments.heads, row, column);
      const float y = load(arguments.heads, row, column + pairs);
      store(arguments.heads, row, column, fmaf(-y, sine, x * cosine));
      store(arguments.heads, row, column + pairs, fmaf(x, sine, y * cosine));
    }
  }
};

struct AverageRows {
  using Arguments = AverageRowsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int pieces = ceil_div(static_cast<int>(arguments.columns), int{kThreads});
    const int column = block_index() % pieces * kThreads + thread_index();
    if (column >= arguments.columns) return;
    const RowSpan rows = arguments.segments[block_index() / pieces];
    float sum = load(arguments.input, rows.first, column);
    for (int row = 1; row < rows.count; ++row) sum += load(arguments.input, rows.first + row, column);
    store(arguments.output, block_index() / pieces, column, sum / static_cast<float>(rows.count));
  }
};

}  // namespace estafet::cuda
