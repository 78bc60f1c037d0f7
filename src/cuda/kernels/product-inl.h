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
    for (int step = 0; step < kStages - 1; ++step) start_stage(arguments, corner, step, steps);
    if constexpr (kNormed) normalize_input(arguments, steps);

    Sums sums = {};
    const bool multiplies = warp_index() < kWeightWarps * kTokenWarps;
    const Corner own{warp_index() / kTokenWarps * kWarpWeights, warp_index() % kTokenWarps * kWarpTokens};
    for (int step = 0; step < steps; ++step) {
      wait_for_copies<kStages - 2>();
      sync_block();
      start_stage(arguments, corner, step + kStages - 1, steps);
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

  static ESTAFET_DEVICE std::byte* stage_of(int step) { return shared_memory() + step % kStages * kStageBytes; }
  static ESTAFET_DEVICE std::byte* normed_rows() { return shared_memory() + kStages * kStageBytes; }
  static ESTAFET_DEVICE int normed_pitch(int steps) { return 2 * steps * kDepth + kCopyBytes; }

  // Rows past the matrix's end are left as they are, since they only reach sums that nobody reads.
  template <int kRows>
  static ESTAFET_DEVICE void copy_rows(const Matrix& matrix, int first_row, int rows, int first_byte, int row_bytes,
                                       std::byte* destination) {
    constexpr int kCopiesPerRow = 2 * kDepth / kCopyBytes;
    constexpr int kRowsAtOnce = kThreads / kCopiesPerRow;
    static_assert(kThreads % kCopiesPerRow == 0 && kRows % kRowsAtOnce == 0);
    const int own_row = thread_index() / kCopiesPerRow;
    const int own_byte = thread_index() % kCopiesPerRow * kCopyBytes;
    const int bytes = greater(0, lesser(row_bytes - first_byte - own_byte, int{kCopyBytes}));
    const int64_t pitch = int64_t{2} * matrix.stride;
    const Global<std::byte> source =
        matrix.data + (first_row + own_row) * pitch + (bytes > 0 ? first_byte + own_byte : 0);
    ESTAFET_UNROLL
    for (int row = 0; row < kRows; row += kRowsAtOnce) {
      if (first_row + own_row + row >= rows) continue;
      copy_async(destination + (own_row + row) * kPitch + own_byte, source + row * pitch, bytes);
    }
  }

  // Commits a group even past the last step, so that the count of pending groups stays the same.
  static ESTAFET_DEVICE void start_stage(const Arguments& arguments, Corner corner, int step, int steps) {
    if (step < steps) {
      const int first_byte = 2 * step * kDepth;
      const int row_bytes = 2 * arguments.depth;
      copy_rows<kWeights>(arguments.weights, corner.weight, arguments.weight_rows, first_byte, row_bytes,
                          stage_of(step));
      if constexpr (!kNormed) {
        copy_rows<kTokens>(arguments.input, corner.token, arguments.tokens, first_byte, row_bytes,
                           stage_of(step) + kWeights * kPitch);
      }
    }
    commit_copies();
  }

  static ESTAFET_DEVICE void normalize_input(const Arguments& arguments, int steps) {
    std::byte* warp_sums = normed_rows() + arguments.tokens * normed_pitch(steps);
    for (int token = 0; token < arguments.tokens; ++token) {
      auto* row = reinterpret_cast<uint16_t*>(normed_rows() + token * normed_pitch(steps));
      normalize_row(arguments.input.data.as<const float>() + int64_t{token} * arguments.input.stride, arguments.norm,
                    reinterpret_cast<float*>(warp_sums + token * kNormSharedBytes),
                    [&](int column, float value) { row[column] = to_bfloat16(value); });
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

  static ESTAFET_DEVICE void write_output(const Arguments& arguments, int token, int output, float value) {
    if (output >= arguments.outputs) return;
    store(arguments.output, token, output,
          arguments.accumulate ? value + load(arguments.output, token, output) : value);
  }

  static ESTAFET_DEVICE void write_sums(const Arguments& arguments, Corner corner, const Sums& sums) {
    ESTAFET_UNROLL
    for (int w = 0; w < kWeightFragments; ++w) {
      const int first_row = corner.weight + w * kMmaRows;
      if (first_row >= arguments.weight_rows) continue;
      const int row = first_row + lane_index() / kLanesPerRow;
      const float upper_bias = arguments.biases ? arguments.biases[row] : 0;
      const float lower_bias = arguments.biases ? arguments.biases[row + kGateRun] : 0;
      ESTAFET_UNROLL
      for (int column = 0; column < 2 * kTokenFragments; ++column) {
        const int token = corner.token + column / 2 * kMmaColumns + 2 * (lane_index() % kLanesPerRow) + column % 2;
        if (token >= arguments.tokens) continue;
        const float upper = sums[w][column / 2][column % 2] + upper_bias;
        const float lower = sums[w][column / 2][2 + column % 2] + lower_bias;
        if (arguments.gated) {
          write_output(arguments, token, row - first_row / 2,
                       apply_gate(arguments.gate, to_bfloat16(upper), to_bfloat16(lower)));
        } else {
          write_output(arguments, token, row, upper);
          write_output(arguments, token, row + kGateRun, lower);
        }
      }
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
