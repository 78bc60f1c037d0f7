#pragma once

#include "cuda/kernels/pick_rows.h"
#include "cuda/kernels/rows-inl.h"

namespace estafet::cuda {

struct PickRows {
  using Arguments = PickRowsArguments;
  static constexpr int kThreads = kRowThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    const int row = block_index();
    const int id = resolve_token(arguments.ids[row], arguments.last_samples);
    int rank = 0;
    while (rank + 1 < arguments.ranks && id >= arguments.id_ends[rank]) ++rank;
    Matrix held = arguments.gathered;
    held.data = held.data + rank * arguments.rank_bytes;
    for_each_column(
        arguments.columns, [&](int column) { return load(held, row, column); },
        [&](int column, float value) { store(arguments.output, row, column, value); });
  }
};

}  // namespace estafet::cuda
