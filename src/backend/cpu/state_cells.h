#pragma once

#include <algorithm>

#include "backend/cpu/host_cache.h"
#include "backend/cpu/step.h"

// For kernels whose cache parts are states of float32 values, all zero before a sequence's first token.

namespace estafet::cpu {

// One head's cell before the entry's first token, or null at the start of a sequence. advance_state() may overwrite it.
inline const float* starting_state(const PartCells& cells, const BatchEntry& entry, int head) {
  return entry.position == 0 ? nullptr : reinterpret_cast<const float*>(cells.in_page(entry.state, head));
}

// Takes some `values` of one head's cell through `run`, a whole entry, and leaves them in the page of each save.
// advance(state, rows) changes them in place, from what they are before those rows of the step to what they are after.
template <typename Advance>
void advance_state(const PartCells& cells, const TokenRun& run, int head, Range values, const Advance& advance) {
  const float* previous = starting_state(cells, *run.entry, head);
  Range rows{run.row, run.row};
  for (const StateSave& save : run.entry->saves) {
    auto* cell = reinterpret_cast<float*>(cells.in_page(save.page, head));
    if (previous == nullptr) {
      std::fill_n(cell + values.begin, values.size(), 0.0F);
    } else if (previous != cell) {
      std::copy_n(previous + values.begin, values.size(), cell + values.begin);
    }
    rows = {rows.end, run.row + save.tokens - run.position};
    advance(cell + values.begin, rows);
    previous = cell;
  }
}

}  // namespace estafet::cpu
