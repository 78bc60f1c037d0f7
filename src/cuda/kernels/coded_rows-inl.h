#pragma once

#include "cuda/kernels/codes-inl.h"
#include "cuda/kernels/rows-inl.h"

// The kernels around a product of quantised weights.
namespace estafet::cuda {

// Calls visit(term) for this thread's pieces of a row. A warp stays together, so some of its terms may be past the end.
template <typename Visit>
ESTAFET_DEVICE void for_each_piece(int terms, const Visit& visit) {
  for (int first = warp_index() * kWarpSize * kMmaDepth; first < terms; first += kRowThreads * kMmaDepth) {
    visit(first + lane_index() * kMmaDepth);
  }
}

struct ArrangeInput {
  using Arguments = ArrangeArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const Bank& bank = arguments.bank;
    const int row = block_index() / arguments.heads;
    const int head = block_index() % arguments.heads;
    const Coding coding = bank.projections ? bank.projections[bank.row_experts ? bank.row_experts[row] : head].coding
                                           : arguments.projection.coding;
    const int64_t source = bank.input_rows ? bank.input_rows[row] : row;
    if (arguments.norm.gains) {
      arrange(arguments, coding,
              NormedRow(arguments.input.data.as<const float>() + source * arguments.input.stride, arguments.norm,
                        shared_memory()));
    } else {
      arrange(arguments, coding,
              [&](int column) { return load(arguments.input, source, head * bank.head_inputs + column); });
    }
  }

  template <typename Read>
  static ESTAFET_DEVICE void arrange(const Arguments& arguments, const Coding& coding, const Read& read) {
    for_each_piece(arguments.output.stride, [&](int term) {
      PieceValues values;
      ESTAFET_UNROLL
      for (int i = 0; i < kMmaDepth; ++i) {
        values[i] = term + i < arguments.depth ? read(coding.order ? coding.order[term + i] : term + i) : 0;
      }
      if (coding.mixed_terms > 0) {
        apply_mix_signs(coding, term, values);
        transform_groups(coding, values);
      }
      if (term < arguments.output.stride) store_piece(arguments.output, block_index(), term, values);
    });
  }
};

// As Embed. The values are not rounded to bfloat16.
struct CodedEmbed {
  using Arguments = CodedEmbedArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const EmbedArguments& embed = arguments.embed;
    const Coding& coding = arguments.coding;
    const int row = resolve_token(embed.tokens[block_index()], embed.last_samples) - embed.first_held;
    if (row < 0 || row >= embed.held) return;
    for_each_piece(embed.table.stride, [&](int term) {
      PieceValues values = {};
      if (term < embed.table.stride) widen_stored_piece(embed.table, coding, row, term, values);
      if (coding.mixed_terms > 0) {
        transform_groups(coding, values);
        apply_mix_signs(coding, term, values);
      }
      ESTAFET_UNROLL
      for (int i = 0; i < kMmaDepth; ++i) {
        if (term + i >= embed.columns) continue;
        store(embed.output, block_index(), coding.order ? coding.order[term + i] : term + i, values[i]);
      }
    });
  }
};

struct WidenMatrix {
  using Arguments = WidenArguments;
  static constexpr int kThreads = 256;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const Matrix& codes = arguments.projection.weights;
    const int row = block_index() * kMmaRows + thread_index() % kMmaRows;
    for (int term = thread_index() / kMmaRows * kMmaDepth; term < codes.stride; term += kThreads) {
      PieceValues values;
      widen_stored_piece(codes, arguments.projection.coding, row, term, values);
      store_piece(arguments.output, row, term, values);
    }
  }
};

}  // namespace estafet::cuda
