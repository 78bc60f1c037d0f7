#include "transfer/run_builder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/types.h"

namespace estafet {
namespace {

// Pieces that touch on both sides are one piece.
CopyRun fused(const CopyRun& run) {
  const bool dense = run.source_stride == run.bytes && run.destination_stride == run.bytes;
  if (run.count > 1 && !dense) return run;
  return {.source = run.source, .destination = run.destination, .bytes = run.bytes * run.count};
}

bool same_strides(const CopyRun& a, const CopyRun& b) {
  return a.source_stride == b.source_stride && a.destination_stride == b.destination_stride;
}

// Widens `run` if each piece of `next` starts where one of its own ends.
bool join_adjacent(CopyRun& run, const CopyRun& next) {
  if (next.source != run.source + run.bytes || next.destination != run.destination + run.bytes) return false;
  if (next.count != run.count || !same_strides(run, next)) return false;
  run.bytes += next.bytes;
  run = fused(run);
  return true;
}

// Lengthens `run` if the pieces of `next` go on at its pace.
bool join_strided(CopyRun& run, const CopyRun& next) {
  CopyRun joined = run;
  if (run.count == 1) {
    joined.source_stride = next.source - run.source;
    joined.destination_stride = next.destination - run.destination;
  }
  if (next.bytes != run.bytes || std::min(joined.source_stride, joined.destination_stride) < run.bytes) return false;
  if (next.count > 1 && !same_strides(joined, next)) return false;
  if (next.source != run.source + run.count * joined.source_stride) return false;
  if (next.destination != run.destination + run.count * joined.destination_stride) return false;
  joined.count += next.count;
  run = fused(joined);
  return true;
}

void join_neighbours(std::vector<CopyRun>& runs, bool (*join)(CopyRun&, const CopyRun&)) {
  size_t kept = 0;
  for (const CopyRun& run : runs) {
    if (kept == 0 || !join(runs[kept - 1], run)) runs[kept++] = run;
  }
  runs.resize(kept);
}

int rows_left_in_page(const PagedPart& paged, int row) {
  const int rows_per_page = paged.placement.rows_per_page;
  ESTAFET_CHECK(row >= 0 && row / rows_per_page < count_of(paged.table) && paged.table[row / rows_per_page] != kNoPage);
  return rows_per_page - row % rows_per_page;
}

}  // namespace

void RunBuilder::add(const PagedPart& source, const PagedPart& destination, Range rows, Range heads) {
  if (heads.empty()) return;
  const Placement& from = source.placement;
  const Placement& to = destination.placement;
  for (int row = rows.begin; row < rows.end;) {
    const int count = std::min({rows.end - row, rows_left_in_page(source, row), rows_left_in_page(destination, row)});
    const CopyRun cell{.source = from.cell_offset(source.table, row, heads.begin),
                       .destination = to.cell_offset(destination.table, row, heads.begin),
                       .bytes = to.part.cell_bytes};
    add_grid({int64_t{row} * to.part.tokens_per_row, cell}, {count, from.row_stride, to.row_stride},
             {heads.size(), from.head_stride, to.head_stride});
    row += count;
  }
}

// A run has one stride, so of two axes one must fuse into the piece, or else be unrolled: the shorter.
void RunBuilder::add_grid(Entry cell, Axis inner, Axis outer) {
  const auto along = [](const CopyRun& piece, const Axis& axis) {
    return fused(
        {piece.source, piece.destination, piece.bytes, axis.count, axis.source_stride, axis.destination_stride});
  };
  const int64_t inner_pieces = along(cell.run, inner).count;
  const int64_t outer_pieces = along(cell.run, outer).count;
  if (inner_pieces > 1 && (outer_pieces == 1 || outer_pieces > inner_pieces)) std::swap(inner, outer);
  CopyRun line = along(cell.run, inner);
  if (line.count == 1) {
    append({cell.first_token, along(line, outer)});
    return;
  }
  for (int64_t step = 0; step < outer.count; ++step) {
    append({cell.first_token, line});
    line.source += outer.source_stride;
    line.destination += outer.destination_stride;
  }
}

void RunBuilder::append(const Entry& entry) {
  if (entries_.empty() || !join_adjacent(entries_.back().run, entry.run)) entries_.push_back(entry);
}

std::vector<CopyRun> RunBuilder::finish() && {
  // Pages are scattered but layers are evenly spaced, so one page's runs for all layers tend to join.
  std::ranges::stable_sort(entries_, {}, &Entry::first_token);
  std::vector<CopyRun> runs;
  runs.reserve(entries_.size());
  for (const Entry& entry : entries_) runs.push_back(entry.run);
  join_neighbours(runs, join_adjacent);
  join_neighbours(runs, join_strided);
  return runs;
}

}  // namespace estafet
