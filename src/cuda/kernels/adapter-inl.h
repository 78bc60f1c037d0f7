#pragma once

#include "cuda/kernels/adapter_arguments.h"
#include "cuda/kernels/common-inl.h"

namespace estafet::cuda {

// Each lane has one chain through its runs of terms, and the lanes are summed in a fixed tree, so a row's bits do not
// depend on its tile.
struct AdapterDown {
  using Arguments = AdapterDownArguments;
  static constexpr int kThreads = kAdapterThreads;

  struct alignas(kCopyBytes) Run {
    uint16_t terms[kAdapterRun];
  };

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const AdapterWork& work = arguments.work;
    const int place = block_index() * kAdapterWarps + warp_index();
    const int rank = place % work.most_ranks;
    const AdapterTile tile = work.tiles[place / work.most_ranks];
    if (!tile.linears || rank >= tile.linears[work.linear].ranks) return;

    const int depth = static_cast<int>(arguments.depth);
    const int runs = depth / kAdapterRun;
    const Global<const uint16_t> weights =
        tile.linears[work.linear].down + int64_t{rank} * round_up(depth, int{kAdapterRun});
    const auto row_of = [&](int row) {
      return arguments.input.data.as<const uint16_t>() + int64_t{tile.first_row + row} * arguments.input.stride;
    };
    ReducedRows sums{};
    for (int run = lane_index(); run < runs; run += kWarpSize) {
      const Run own = weights.as<const Run>()[run];
      ESTAFET_UNROLL
      for (int row = 0; row < kAdapterTileRows; ++row) {
        if (row >= tile.rows) continue;
        const Run input = row_of(row).as<const Run>()[run];
        ESTAFET_UNROLL
        for (int i = 0; i < kAdapterRun; ++i) {
          sums.values[row] = fmaf(from_bfloat16(own.terms[i]), from_bfloat16(input.terms[i]), sums.values[row]);
        }
      }
    }
    const int last = runs * kAdapterRun + lane_index();
    ESTAFET_UNROLL
    for (int row = 0; row < kAdapterTileRows; ++row) {
      if (row >= tile.rows) continue;
      float& sum = sums.values[row];
      if (last < depth) sum = fmaf(from_bfloat16(weights[last]), from_bfloat16(row_of(row)[last]), sum);
      sum = sum_of_lanes<kWarpSize>(sum);
    }
    if (lane_index() == 0) work.reduced[place] = sums;
  }
};

// A row without an adapter gets the very bits that the product alone gives.
struct AdapterUp {
  using Arguments = AdapterUpArguments;
  static constexpr int kThreads = kAdapterThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int outputs = static_cast<int>(arguments.outputs);
    const int pieces = ceil_div(outputs, int{kThreads});
    const int index = block_index() / pieces;
    const int output = block_index() % pieces * kThreads + thread_index();
    if (output >= outputs) return;

    const AdapterTile tile = arguments.work.tiles[index];
    const bool gated = arguments.epilogue == Epilogue::kGate;
    const int column = gated ? output / kGateRun * kMmaRows + output % kGateRun : output;
    const ReducedRows first = updated_sums(arguments, index, tile, output, column);
    const ReducedRows second =
        gated ? updated_sums(arguments, index, tile, outputs + output, column + kGateRun) : first;
    ESTAFET_UNROLL
    for (int row = 0; row < kAdapterTileRows; ++row) {
      if (row >= tile.rows) continue;
      float value = finish(arguments, first.values[row], second.values[row]);
      if (arguments.accumulate) value += load(arguments.output, tile.first_row + row, output);
      store(arguments.output, tile.first_row + row, output, value);
    }
  }

  // The sum that LowRankUpdate numbers `sum`, and that the product has left in `column`.
  static ESTAFET_DEVICE ReducedRows updated_sums(const Arguments& arguments, int index, const AdapterTile& tile,
                                                 int sum, int column) {
    ReducedRows sums{};
    ESTAFET_UNROLL
    for (int row = 0; row < kAdapterTileRows; ++row) {
      if (row < tile.rows) sums.values[row] = load(arguments.sums, tile.first_row + row, column);
    }
    if (!tile.linears) return sums;
    const AdapterWork& work = arguments.work;
    const AdaptedLinear linear = tile.linears[work.linear];
    for (int number = 0; number < linear.count; ++number) {
      const DeviceUpdate update = linear.updates[number];
      if (sum < update.first || sum >= update.first + update.sums) continue;
      for (int rank = 0; rank < update.rank; ++rank) {
        const float weight = from_bfloat16(update.up[int64_t{rank} * update.sums + sum - update.first]);
        const ReducedRows reduced = work.reduced[int64_t{index} * work.most_ranks + update.first_rank + rank];
        ESTAFET_UNROLL
        for (int row = 0; row < kAdapterTileRows; ++row) {
          sums.values[row] = fmaf(weight, reduced.values[row], sums.values[row]);
        }
      }
    }
    return sums;
  }

  static ESTAFET_DEVICE float finish(const Arguments& arguments, float value, float up) {
    const GateForm& gate = arguments.gate;
    if (arguments.epilogue == Epilogue::kNone) return value;
    if (arguments.epilogue == Epilogue::kGate) return apply_gate(gate, to_bfloat16(value), to_bfloat16(up));
    if (arguments.epilogue == Epilogue::kSquaredRelu) return value < 0 ? 0 : value * value;
    return smooth_ramp(gate, value);
  }
};

}  // namespace estafet::cuda
