#pragma once

#include "cuda/kernels/common-inl.h"

namespace estafet::cuda {

// output = input * weights^T. Each sum is one chain of matrix instructions in rising depth, so no tile changes a bit.
// The weights are the instruction's tall operand, which wastes least on a few tokens.
//
// With kNormed, each block normalises the few rows of the input for itself while its first weights arrive.
template <int kTileIndex, bool kNormed = false>
class Product {
 public:
  using Arguments = ProductArguments;
  static constexpr int kThreads = kProductThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    // Neighbouring blocks share their weights, which then cross the memory bus once.
    const int token_tiles = ceil_div(arguments.tokens, int{kTokens});
    const Corner corner{block_index() / token_tiles * kWeights, block_index() % token_tiles * kTokens};
    const int steps = ceil_div(arguments.depth, int{kDepth});
    const TileRows<kWeights> weights(arguments.weights, corner.weight, arguments.weight_rows, arguments.depth);
    const TileRows<kTokens> tokens(arguments.input, corner.token, arguments.tokens, arguments.depth);
    // It commits a group even past the last step, so that the count of pending groups stays the same.
    const auto start_stage = [&](int step) {
      if (step < steps) {
        weights.copy(step, stage_of(step));
        if constexpr (!kNormed) tokens.copy(step, stage_of(step) + kWeights * kPitch);
      }
      commit_copies();
    };
    for (int step = 0; step < kStages - 1; ++step) start_stage(step);
    if constexpr (kNormed) normalize_input(arguments, steps);

    Sums sums = {};
    const bool multiplies = warp_index() < kWeightWarps * kTokenWarps;
    const Corner own{warp_index() / kTokenWarps * kWarpWeights, warp_index() % kTokenWarps * kWarpTokens};
    for (int step = 0; step < steps; ++step) {
      wait_for_copies<kStages - 2>();
      sync_block();
      start_stage(step + kStages - 1);
      if (multiplies) multiply_stage(arguments, own, step, steps, sums);
    }
    if (multiplies) write_sums(arguments, {corner.weight + own.weight, corner.token + own.token}, sums);
  }

 private:
  static constexpr ProductTile kTile = kProductTiles[kTileIndex];
  static constexpr int kWeights = kTile.weights;
  static constexpr int kTokens = kTile.tokens;
  static constexpr int kDepth = kTile.depth;
  static constexpr int kStages = kTile.stages;
  static constexpr int kPitch = kTile.pitch();
  static constexpr int kWeightWarps = kTile.weight_warps;
  static constexpr int kTokenWarps = kTile.token_warps;
  static constexpr int kWarpWeights = kWeights / kWeightWarps;
  static constexpr int kWarpTokens = kTokens / kTokenWarps;
  static constexpr int kWeightFragments = kWarpWeights / kMmaRows;
  static constexpr int kTokenFragments = kWarpTokens / kMmaColumns;
  static constexpr int kStageBytes = (kWeights + (kNormed ? 0 : kTokens)) * kPitch;
  static_assert(kThreads == kRowThreads && kTile.shared_bytes() <= kMostSharedBytes);

  using Sums = float[kWeightFragments][kTokenFragments][4];

  struct Corner {
    int weight;
    int token;
  };

  static ESTAFET_DEVICE std::byte* stage_of(int step) {
    return shared_memory() + static_cast<unsigned>(step) % kStages * kStageBytes;
  }
  static ESTAFET_DEVICE std::byte* normed_rows() { return shared_memory() + kStages * kStageBytes; }
  static ESTAFET_DEVICE int normed_pitch(int steps) { return 2 * steps * kDepth + kCopyBytes; }

  // This thread's share of the copies of one operand. Whatever lies past the matrix's edges becomes zeros.
  template <int kRows>
  class TileRows {
   public:
    ESTAFET_DEVICE TileRows(const Matrix& matrix, int first_row, int rows, int depth)
        : source_(matrix.data + int64_t{2} * (first_row + own_row()) * matrix.stride + own_byte()),
          pitch_(int64_t{2} * matrix.stride),
          rows_(rows - first_row - own_row()),
          row_bytes_(2 * depth - own_byte()) {}

    ESTAFET_DEVICE void copy(int step, std::byte* destination) const {
      const int bytes = greater(0, lesser(row_bytes_ - 2 * step * kDepth, int{kCopyBytes}));
      ESTAFET_UNROLL
      for (int row = 0; row < kRows; row += kRowsAtOnce) {
        copy_async(destination + (own_row() + row) * kPitch + own_byte(), source_ + row * pitch_ + 2 * step * kDepth,
                   row < rows_ ? bytes : 0);
      }
    }

   private:
    static constexpr int kCopiesPerRow = 2 * kDepth / kCopyBytes;
    static constexpr int kRowsAtOnce = kThreads / kCopiesPerRow;
    static_assert(kThreads % kCopiesPerRow == 0 && kRows % kRowsAtOnce == 0);

    static ESTAFET_DEVICE int own_row() { return thread_index() / kCopiesPerRow; }
    static ESTAFET_DEVICE int own_byte() { return thread_index() % kCopiesPerRow * kCopyBytes; }

    Global<const std::byte> source_;
    int64_t pitch_;
    // What is left of the matrix from this thread's first copy on.
    int rows_;
    int row_bytes_;
  };

  static ESTAFET_DEVICE void normalize_input(const Arguments& arguments, int steps) {
    std::byte* warp_sums = normed_rows() + arguments.tokens * normed_pitch(steps);
    for (int token = 0; token < arguments.tokens; ++token) {
      auto* row = reinterpret_cast<uint16_t*>(normed_rows() + token * normed_pitch(steps));
      const NormedRow normed(arguments.input.data.as<const float>() + int64_t{token} * arguments.input.stride,
                             arguments.norm, warp_sums + token * kNormSharedBytes);
      for_each_column(arguments.depth, normed, [&](int column, float value) { row[column] = to_bfloat16(value); });
      for (int column = arguments.depth + thread_index(); column < steps * kDepth; column += kThreads) row[column] = 0;
    }
  }

  static ESTAFET_DEVICE void multiply_stage(const Arguments& arguments, Corner own, int step, int steps, Sums& sums) {
    const int lane = lane_index();
    const std::byte* weights = stage_of(step) + (own.weight + lane % 16) * kPitch + lane / 16 * kCopyBytes;
    const std::byte* tokens = stage_of(step) + (kWeights + own.token + lane % 8) * kPitch;
    if constexpr (kNormed) {
      tokens = normed_rows() + lesser(lane % 8, arguments.tokens - 1) * normed_pitch(steps) + 2 * step * kDepth;
    }
    tokens += lane / 8 * kCopyBytes;
    // One load gives eight tokens' terms for two instructions.
    ESTAFET_UNROLL
    for (int term = 0; term < kDepth; term += 2 * kMmaDepth) {
      uint32_t b[kTokenFragments][4];
      ESTAFET_UNROLL
      for (int t = 0; t < kTokenFragments; ++t) load_matrices(b[t], tokens + t * kMmaColumns * kPitch + 2 * term);
      ESTAFET_UNROLL
      for (int half = 0; half < 2; ++half) {
        ESTAFET_UNROLL
        for (int w = 0; w < kWeightFragments; ++w) {
          uint32_t a[4];
          load_matrices(a, weights + w * kMmaRows * kPitch + 2 * (term + half * kMmaDepth));
          ESTAFET_UNROLL
          for (int t = 0; t < kTokenFragments; ++t) multiply_add(sums[w][t], a, b[t][2 * half], b[t][2 * half + 1]);
        }
      }
    }
  }

  // A lane has two neighbouring tokens of each fragment.
  static ESTAFET_DEVICE int token_offset(int column) { return column / 2 * kMmaColumns + column % 2; }

  // One output of each of this lane's tokens. All loads come before the first store, so that they overlap.
  static ESTAFET_DEVICE void write_output(const Arguments& arguments, int token, int output,
                                          float (&values)[2 * kTokenFragments]) {
    const int tokens = output < arguments.outputs ? arguments.tokens - token : 0;
    const int stride = arguments.output.stride;
    const int64_t first = int64_t{token} * stride + output;
    const auto each = [&](const auto& visit) {
      ESTAFET_UNROLL
      for (int column = 0; column < 2 * kTokenFragments; ++column) {
        if (token_offset(column) < tokens) visit(values[column], token_offset(column) * stride);
      }
    };
    if (arguments.output.is_bfloat16) {
      const Global<uint16_t> results = arguments.output.data.as<uint16_t>() + first;
      each([&](float value, int offset) { results[offset] = to_bfloat16(value); });
      return;
    }
    const Global<float> results = arguments.output.data.as<float>() + first;
    if (arguments.accumulate) each([&](float& value, int offset) { value += results[offset]; });
    each([&](float value, int offset) { results[offset] = value; });
  }

  static ESTAFET_DEVICE void write_sums(const Arguments& arguments, Corner corner, const Sums& sums) {
    const int token = corner.token + 2 * (lane_index() % kLanesPerRow);
    ESTAFET_UNROLL
    for (int w = 0; w < kWeightFragments; ++w) {
      const int first_row = corner.weight + w * kMmaRows;
      if (first_row >= arguments.weight_rows) continue;
      const int row = first_row + lane_index() / kLanesPerRow;
      float halves[2][2 * kTokenFragments];
      ESTAFET_UNROLL
      for (int half = 0; half < 2; ++half) {
        const float bias = arguments.biases ? arguments.biases[row + half * kGateRun] : 0;
        ESTAFET_UNROLL
        for (int column = 0; column < 2 * kTokenFragments; ++column) {
          halves[half][column] = sums[w][column / 2][2 * half + column % 2] + bias;
        }
      }
      if (arguments.gated) {
        ESTAFET_UNROLL
        for (int column = 0; column < 2 * kTokenFragments; ++column) {
          halves[0][column] =
              apply_gate(arguments.gate, to_bfloat16(halves[0][column]), to_bfloat16(halves[1][column]));
        }
      } else {
        write_output(arguments, token, row + kGateRun, halves[1]);
      }
      write_output(arguments, token, arguments.gated ? row - first_row / 2 : row, halves[0]);
    }
  }
};

// The gate for a product that the library made. A block for each token.
struct Gate {
  using Arguments = GateArguments;
  static constexpr int kThreads = 256;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    struct alignas(kCopyBytes) Run {
      uint16_t values[kGateRun];
    };
    const int64_t token = block_index();
    const Global<const Run> sums = (arguments.sums + token * arguments.sums_stride).as<const Run>();
    const Global<Run> output = (arguments.output.data.as<uint16_t>() + token * arguments.output.stride).as<Run>();
    for (int run = thread_index(); run < arguments.outputs / kGateRun; run += kThreads) {
      const Run gates = sums[2 * run];
      Run results = sums[2 * run + 1];
      ESTAFET_UNROLL
      for (int i = 0; i < kGateRun; ++i) {
        results.values[i] = to_bfloat16(apply_gate(arguments.gate, gates.values[i], results.values[i]));
      }
      output[run] = results;
    }
  }
};

}  // namespace estafet::cuda
