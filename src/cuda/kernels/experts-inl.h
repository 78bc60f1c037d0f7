#pragma once

#include "cuda/kernels/common-inl.h"
#include "cuda/kernels/expert_arguments.h"

// The kernels that take rows from the order of their tokens to that of their experts, and back.
namespace estafet::cuda {

// Each block counts the choices of the experts before its own, so none waits for another. Each thread has a run of
// tokens, which keeps an expert's rows in the order of their tokens.
struct GroupChoices {
  using Arguments = GroupArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int own = block_index();
    uint32_t& rows_before = *reinterpret_cast<uint32_t*>(shared_memory());
    uint32_t& tiles_before = *(&rows_before + 1);
    uint32_t* thread_rows = &rows_before + 2;
    uint32_t* expert_rows = thread_rows + kThreads;
    for (int word = thread_index(); word < 2 + kThreads + own + 1; word += kThreads) (&rows_before)[word] = 0;
    sync_block();
    for_each_choice(arguments, [&](int /*token*/, int /*choice*/, int expert) {
      if (expert <= own) atomic_add(expert_rows[expert], 1);
      if (expert == own) ++thread_rows[thread_index()];
    });
    sync_block();
    for (int expert = thread_index(); expert < own; expert += kThreads) {
      if (expert_rows[expert] == 0) continue;
      atomic_add(rows_before, expert_rows[expert]);
      atomic_add(tiles_before, ceil_div<uint32_t>(expert_rows[expert], arguments.tile_rows));
    }
    sync_block();
    write_tiles(arguments, static_cast<int>(tiles_before), static_cast<int>(rows_before),
                static_cast<int>(expert_rows[own]));
    if (thread_rows[thread_index()] == 0) return;
    uint32_t row = rows_before;
    for (int thread = 0; thread < thread_index(); ++thread) row += thread_rows[thread];
    for_each_choice(arguments, [&](int token, int choice, int expert) {
      if (expert != own) return;
      arguments.rows[token * arguments.chosen + choice] = static_cast<int32_t>(row);
      arguments.row_tokens[row] = token;
      arguments.row_experts[row++] = own;
    });
  }

  template <typename Visit>
  static ESTAFET_DEVICE void for_each_choice(const Arguments& arguments, const Visit& visit) {
    const int share = ceil_div(arguments.tokens, int{kThreads});
    for (int token = thread_index() * share; token < lesser((thread_index() + 1) * share, arguments.tokens); ++token) {
      for (int choice = 0; choice < arguments.chosen; ++choice) {
        visit(token, choice, arguments.chosen_experts[int64_t{token} * arguments.chosen_stride + choice]);
      }
    }
  }

  // The last expert also writes the spare ones.
  static ESTAFET_DEVICE void write_tiles(const Arguments& arguments, int first_tile, int first_row, int rows) {
    const int own = block_index();
    const int tiles = own + 1 == arguments.experts ? arguments.slots - first_tile : ceil_div(rows, arguments.tile_rows);
    for (int tile = thread_index(); tile < tiles; tile += kThreads) {
      const int done = lesser(tile * arguments.tile_rows, rows);
      arguments.tiles[first_tile + tile] = {own, first_row + done, lesser(rows - done, arguments.tile_rows)};
    }
  }
};

// One column of one token's choices.
struct ChoiceColumn {
  const ChoiceRowsArguments& arguments;
  int token = block_index() / arguments.column_blocks;
  int column = block_index() % arguments.column_blocks * kRowThreads + thread_index();

  ESTAFET_DEVICE int row(int choice) const {
    const int index = token * arguments.chosen + choice;
    return arguments.rows ? arguments.rows[index] : index;
  }

  ESTAFET_DEVICE float weight(int choice) const {
    return arguments.weights.data ? load(arguments.weights, token, choice) : 1;
  }
};

struct SpreadRows {
  using Arguments = ChoiceRowsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const ChoiceColumn own{arguments};
    if (own.column >= arguments.columns) return;
    const float value = load(arguments.tokens, own.token, own.column);
    for (int choice = 0; choice < arguments.chosen; ++choice) {
      store(arguments.grouped, own.row(choice), own.column, value * own.weight(choice));
    }
  }
};

struct CombineRows {
  using Arguments = ChoiceRowsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    constexpr int kBatch = 8;  // of loads that wait for memory together
    const ChoiceColumn own{arguments};
    if (own.column >= arguments.columns) return;
    // Adding to -0 keeps every bit of the first term, which +0 would not if that is -0.
    float sum = arguments.accumulate ? load(arguments.tokens, own.token, own.column) : -0.0F;
    for (int first = 0; first < arguments.chosen; first += kBatch) {
      float terms[kBatch];
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int choice = lesser(first + i, arguments.chosen - 1);
        terms[i] = load(arguments.grouped, own.row(choice), own.column) * own.weight(choice);
      }
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < arguments.chosen) sum += terms[i];
      }
    }
    store(arguments.tokens, own.token, own.column, sum);
  }
};

}  // namespace estafet::cuda
