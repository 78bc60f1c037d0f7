#pragma once

#include "cuda/kernels/common-inl.h"

// The kernels that move or scale rows.
namespace estafet::cuda {

struct Copy {
  using Arguments = CopyArguments;
  static constexpr int kThreads = 256;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    struct alignas(kCopyBytes) Wide {
      uint64_t halves[2];
    };
    const DeviceRun run = arguments.runs[block_index() / arguments.blocks_per_run];
    const uint64_t low_bits = reinterpret_cast<uintptr_t>(run.source.address) |
                              reinterpret_cast<uintptr_t>(run.destination.address) |
                              static_cast<uint64_t>(run.bytes | run.source_stride | run.destination_stride);
    if (low_bits % sizeof(Wide) == 0) {
      copy<Wide>(run, arguments.blocks_per_run);
    } else if (low_bits % sizeof(uint32_t) == 0) {
      copy<uint32_t>(run, arguments.blocks_per_run);
    } else {
      copy<std::byte>(run, arguments.blocks_per_run);
    }
  }

  template <typename Unit>
  static ESTAFET_DEVICE void copy(const DeviceRun& run, int64_t blocks) {
    const int64_t units = run.bytes / static_cast<int64_t>(sizeof(Unit));
    for (int64_t at = block_index() % blocks * kThreads + thread_index(); at < units * run.count;
         at += blocks * kThreads) {
      const int64_t piece = at / units;
      const int64_t unit = at - piece * units;
      (run.destination + piece * run.destination_stride).template as<Unit>()[unit] =
          run.source ? (run.source + piece * run.source_stride).template as<const Unit>()[unit] : Unit{};
    }
  }
};

ESTAFET_DEVICE int resolve_token(int token, Global<const int32_t> last_samples) {
  return token < 0 ? last_samples[-1 - token] : token;
}

// A block for each token.
struct Embed {
  using Arguments = EmbedArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int row = resolve_token(arguments.tokens[block_index()], arguments.last_samples) - arguments.first_held;
    if (row < 0 || row >= arguments.held) return;
    for_each_column(
        static_cast<int>(arguments.columns), [&](int column) { return load(arguments.table, row, column); },
        [&](int column, float value) { store(arguments.output, block_index(), column, value); });
  }
};

struct MapRows {
  using Arguments = MapRowsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int row = block_index() / arguments.groups;
    const int first = block_index() % arguments.groups * arguments.group_columns;
    const int64_t source = arguments.source_rows ? arguments.source_rows[row] : row;
    const auto map = [&](const auto& read) {
      const auto result = [&](int column) {
        const float value = read(column) * arguments.factor;
        return arguments.accumulate ? value + load(arguments.output, row, first + column) : value;
      };
      for_each_column(arguments.group_columns, result,
                      [&](int column, float value) { store(arguments.output, row, first + column, value); });
    };
    if (arguments.norm.gains) {
      map(NormedRow(arguments.input.data.as<const float>() + source * arguments.input.stride + first, arguments.norm,
                    shared_memory()));
    } else if (arguments.source_rows) {
      // A residual may carry indices, and arithmetic would not keep the bits of those that read as NaN.
      for_each_column(
          arguments.group_columns, [&](int column) { return load(arguments.input, source, first + column); },
          [&](int column, float value) { store(arguments.output, row, first + column, value); });
    } else {
      map([&](int column) { return load(arguments.input, source, first + column); });
    }
  }
};

// A block for each row.
struct SigmoidGate {
  using Arguments = SigmoidGateArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int row = block_index();
    for (int column = thread_index(); column < arguments.columns; column += kThreads) {
      const float gate = sigmoid(load(arguments.gates, row, column / arguments.columns_per_gate));
      store(arguments.values, row, column, load(arguments.values, row, column) * gate);
    }
  }
};

}  // namespace estafet::cuda
