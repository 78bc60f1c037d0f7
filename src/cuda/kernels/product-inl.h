#pragma once

#include "cuda/kernels/common-inl.h"
#include "cuda/kernels/product_arguments.h"

namespace estafet::cuda {

// What one block of a product multiplies. It has no work if first_token is not below end_token.
struct ProductWork {
  Projection projection;
  Matrix input;
  Matrix output;
  int first_weight = 0;
  int first_token = 0;
  int end_token = 0;
  int depth = 0;
};

ESTAFET_DEVICE Matrix from_column(Matrix matrix, int column) {
  matrix.data = matrix.data + int64_t{column} * (matrix.is_bfloat16 ? 2 : 4);
  return matrix;
}

template <int kWeights, int kTokens>
ESTAFET_DEVICE ProductWork find_work(const ProductArguments& arguments) {
  const Bank& bank = arguments.bank;
  const int token_tiles = ceil_div(arguments.tokens, int{kTokens});
  ProductWork work{arguments.projection, arguments.input, arguments.output};
  work.end_token = arguments.tokens;
  if (!bank.projections) {
    // Neighbouring blocks share their weights, which then cross the memory bus once.
    work.first_weight = block_index() / token_tiles * kWeights;
    work.first_token = block_index() % token_tiles * kTokens;
  } else {
    const int weight_tiles = ceil_div(arguments.weight_rows, int{kWeights});
    const int slot = block_index() / weight_tiles;
    ExpertTile tile{slot / token_tiles, slot % token_tiles * kTokens};
    tile.rows = arguments.tokens - tile.first_row;
    if (bank.tiles) tile = bank.tiles[slot];
    if (bank.row_experts) tile = {bank.row_experts[slot], slot, 1};
    work = {bank.projections[tile.expert],
            from_column(arguments.input, tile.expert * bank.head_inputs),
            from_column(arguments.output, tile.expert * bank.head_outputs),
            block_index() % weight_tiles * kWeights,
            tile.first_row,
            tile.first_row + tile.rows};
  }
  work.depth = work.projection.terms(arguments.depth);
  return work;
}

// This thread's share of the copies of a bfloat16 operand. Whatever lies past the matrix's edges becomes zeros.
template <int kRows, int kDepth>
class TileRows {
 public:
  // Row i of the operand is row picked[i] of the matrix, unless `picked` is null.
  ESTAFET_DEVICE TileRows(const Matrix& matrix, int first_row, int end_row, int depth, Global<const int32_t> picked)
      : rows_(end_row - first_row - own_row()), row_bytes_(2 * depth - own_byte()) {
    ESTAFET_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const int row = first_row + own_row() + turn * kRowsAtOnce;
      const int64_t source = picked && row < end_row ? picked[row] : row;
      sources_[turn] = matrix.data + 2 * source * matrix.stride + own_byte();
    }
  }

  ESTAFET_DEVICE void copy(int step, std::byte* destination) const {
    const int bytes = greater(0, lesser(row_bytes_ - 2 * step * kDepth, int{kCopyBytes}));
    ESTAFET_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      copy_async(destination + (own_row() + turn * kRowsAtOnce) * kPitch + own_byte(),
                 sources_[turn] + 2 * step * kDepth, turn * kRowsAtOnce < rows_ ? bytes : 0);
    }
  }

 private:
  static constexpr int kPitch = ProductTile{.depth = kDepth}.pitch();
  static constexpr int kCopiesPerRow = 2 * kDepth / kCopyBytes;
  static constexpr int kRowsAtOnce = kProductThreads / kCopiesPerRow;
  static constexpr int kTurns = kRows / kRowsAtOnce;
  static_assert(kProductThreads % kCopiesPerRow == 0 && kRows % kRowsAtOnce == 0);

  static ESTAFET_DEVICE int own_row() { return thread_index() / kCopiesPerRow; }
  static ESTAFET_DEVICE int own_byte() { return thread_index() % kCopiesPerRow * kCopyBytes; }

  Global<const std::byte> sources_[kTurns];
  // What is left of the matrix from this thread's first copy on.
  int rows_;
  int row_bytes_;
};

// A product's bfloat16 weights, which it multiplies where they arrive. CodedWeights is its counterpart.
template <int kTileIndex>
class PlainWeights {
  static constexpr ProductTile kTile = kProductTiles[kTileIndex];

 public:
  static constexpr bool kCoded = false;
  static constexpr int kStages = kTile.stages;
  static constexpr int kStageBytes = kTile.weights * kTile.pitch();
  static constexpr int kOwnBytes = 0;  // at the start of shared memory

  ESTAFET_DEVICE PlainWeights(const ProductWork& work, int rows)
      : rows_(work.projection.weights, work.first_weight, rows, work.depth, {}) {}

  ESTAFET_DEVICE void copy(int step, std::byte* stage) const { rows_.copy(step, stage); }
  static ESTAFET_DEVICE const std::byte* rows(int /*step*/, const std::byte* stage) { return stage; }

 private:
  TileRows<kTile.weights, kTile.depth> rows_;
};

// output = input * weights^T. Each sum is one chain of matrix instructions in rising depth, so no tile changes a bit.
// The weights are the instruction's tall operand, which wastes least on a few tokens.
//
// With kResident, each block normalises and rounds the few rows of the input for itself while its first weights arrive.
template <int kTileIndex, bool kResident = false, typename Weights = PlainWeights<kTileIndex>>
class Product {
 public:
  using Arguments = ProductArguments;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kLeastBlocks = Weights::kCoded ? (kTileIndex == 0 ? 3 : 2) : 0;  // on a multiprocessor

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const ProductWork work = find_work<kWeights, kTokens>(arguments);
    // A bank that has both kinds of weights takes a launch for each.
    if (work.first_token >= work.end_token || work.projection.is_coded() != Weights::kCoded) return;
    const int steps = ceil_div(work.depth, int{kDepth});
    const Weights weights(work, arguments.weight_rows);
    const TileRows<kTokens, kDepth> tokens(work.input, work.first_token, work.end_token, work.depth,
                                           arguments.bank.input_rows);
    // It commits a group even past the last step, so that the count of pending groups stays the same.
    const auto start_stage = [&](int step) {
      if (step < steps) {
        weights.copy(step, stage_of(step));
        if constexpr (!kResident) tokens.copy(step, stage_of(step) + Weights::kStageBytes);
      }
      commit_copies();
    };
    for (int step = 0; step < kStages - 1 - kAhead; ++step) start_stage(step);
    if constexpr (kResident) keep_input(work, arguments.norm, steps);

    Sums sums = {};
    const bool multiplies = warp_index() < kWeightWarps * kTokenWarps;
    const Corner own{warp_index() / kTokenWarps * kWarpWeights, warp_index() % kTokenWarps * kWarpTokens};
    for (int step = -kAhead; step < steps; ++step) {
      wait_for_copies<kStages - 2 - kAhead>();
      sync_block();
      start_stage(step + kStages - 1);
      if (multiplies && step >= 0) multiply_stage(work, own, step, steps, sums);
      if constexpr (Weights::kCoded) {
        if (step + 1 < steps) weights.widen(step + 1, stage_of(step + 1));
      }
    }
    if (multiplies) write_sums(arguments, work, {work.first_weight + own.weight, work.first_token + own.token}, sums);
  }

 private:
  static constexpr ProductTile kTile = kProductTiles[kTileIndex];
  static constexpr int kWeights = kTile.weights;
  static constexpr int kTokens = kTile.tokens;
  static constexpr int kDepth = kTile.depth;
  static constexpr int kStages = Weights::kStages;
  static constexpr int kAhead = Weights::kCoded ? 1 : 0;  // codes are widened a step before they are multiplied
  static constexpr int kPitch = kTile.pitch();
  static constexpr int kWeightWarps = kTile.weight_warps;
  static constexpr int kTokenWarps = kTile.token_warps;
  static constexpr int kWarpWeights = kWeights / kWeightWarps;
  static constexpr int kWarpTokens = kTokens / kTokenWarps;
  static constexpr int kWeightFragments = kWarpWeights / kMmaRows;
  static constexpr int kTokenFragments = kWarpTokens / kMmaColumns;
  static constexpr int kStageBytes = Weights::kStageBytes + (kResident ? 0 : kTokens * kPitch);
  static constexpr int kSharedBytes = Weights::kOwnBytes + kStages * kStageBytes;
  static_assert(kSharedBytes == kTile.shared_bytes(Weights::kCoded, kResident));
  static_assert(kThreads == kRowThreads && kSharedBytes <= kMostSharedBytes);

  using Sums = float[kWeightFragments][kTokenFragments][4];

  struct Corner {
    int weight;
    int token;
  };

  static ESTAFET_DEVICE std::byte* stage_of(int step) {
    return shared_memory() + Weights::kOwnBytes + static_cast<unsigned>(step) % kStages * kStageBytes;
  }
  static ESTAFET_DEVICE std::byte* resident_row(int row, int steps) {
    return shared_memory() + kSharedBytes + row * (2 * steps * kDepth + kCopyBytes);
  }

  static ESTAFET_DEVICE void keep_input(const ProductWork& work, const RowNorm& norm, int steps) {
    const int rows = work.end_token - work.first_token;
    for (int index = 0; index < rows; ++index) {
      const int64_t token = work.first_token + index;
      auto* row = reinterpret_cast<uint16_t*>(resident_row(index, steps));
      const auto keep = [&](int column, float value) { row[column] = to_bfloat16(value); };
      if (norm.gains) {
        const NormedRow normed(work.input.data.as<const float>() + token * work.input.stride, norm,
                               resident_row(rows, steps) + index * kNormSharedBytes);
        for_each_column(work.depth, normed, keep);
      } else {
        for_each_column(work.depth, [&](int column) { return load(work.input, token, column); }, keep);
      }
      for (int column = work.depth + thread_index(); column < steps * kDepth; column += kThreads) row[column] = 0;
    }
  }

  static ESTAFET_DEVICE void multiply_stage(const ProductWork& work, Corner own, int step, int steps, Sums& sums) {
    const int lane = lane_index();
    const std::byte* weights =
        Weights::rows(step, stage_of(step)) + (own.weight + lane % 16) * kPitch + lane / 16 * kCopyBytes;
    const std::byte* tokens = stage_of(step) + Weights::kStageBytes + (own.token + lane % 8) * kPitch;
    if constexpr (kResident) {
      tokens = resident_row(lesser(lane % 8, work.end_token - work.first_token - 1), steps) + 2 * step * kDepth;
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

  static ESTAFET_DEVICE float activate(const Arguments& arguments, float value) {
    if (arguments.epilogue == Epilogue::kSquaredRelu) return value < 0 ? 0 : value * value;
    return smooth_ramp(arguments.gate, value);
  }

  // One output of each of this lane's tokens. All loads come before the first store, so that they overlap.
  static ESTAFET_DEVICE void write_output(const Arguments& arguments, const ProductWork& work, int token, int output,
                                          float (&values)[2 * kTokenFragments]) {
    const int tokens = output < arguments.outputs ? work.end_token - token : 0;
    const int stride = arguments.output.stride;
    const int64_t first = int64_t{token} * stride + output;
    const auto each = [&](const auto& visit) {
      ESTAFET_UNROLL
      for (int column = 0; column < 2 * kTokenFragments; ++column) {
        if (token_offset(column) < tokens) visit(values[column], token_offset(column) * stride);
      }
    };
    if (arguments.epilogue == Epilogue::kSmooth || arguments.epilogue == Epilogue::kSquaredRelu) {
      each([&](float& value, int /*offset*/) { value = activate(arguments, value); });
    }
    if (arguments.output.is_bfloat16) {
      const Global<uint16_t> results = work.output.data.as<uint16_t>() + first;
      each([&](float value, int offset) { results[offset] = to_bfloat16(value); });
      return;
    }
    const Global<float> results = work.output.data.as<float>() + first;
    if (arguments.accumulate) each([&](float& value, int offset) { value += results[offset]; });
    each([&](float value, int offset) { results[offset] = value; });
  }

  static ESTAFET_DEVICE void write_sums(const Arguments& arguments, const ProductWork& work, Corner corner,
                                        const Sums& sums) {
    const int token = corner.token + 2 * (lane_index() % kLanesPerRow);
    const bool gated = arguments.epilogue == Epilogue::kGate;
    const Global<const float> biases = work.projection.biases;
    ESTAFET_UNROLL
    for (int w = 0; w < kWeightFragments; ++w) {
      const int first_row = corner.weight + w * kMmaRows;
      if (first_row >= arguments.weight_rows) continue;
      const int row = first_row + lane_index() / kLanesPerRow;
      float halves[2][2 * kTokenFragments];
      ESTAFET_UNROLL
      for (int half = 0; half < 2; ++half) {
        const float bias = biases ? biases[row + half * kGateRun] : 0;
        ESTAFET_UNROLL
        for (int column = 0; column < 2 * kTokenFragments; ++column) {
          halves[half][column] = sums[w][column / 2][2 * half + column % 2] + bias;
        }
      }
      if (gated) {
        ESTAFET_UNROLL
        for (int column = 0; column < 2 * kTokenFragments; ++column) {
          halves[0][column] =
              apply_gate(arguments.gate, to_bfloat16(halves[0][column]), to_bfloat16(halves[1][column]));
        }
      } else {
        write_output(arguments, work, token, row + kGateRun, halves[1]);
      }
      // A gated fragment has half as many outputs as rows.
      write_output(arguments, work, token, gated ? row - first_row / 2 : row, halves[0]);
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
