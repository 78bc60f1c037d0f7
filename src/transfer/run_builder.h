#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cache/copy_run.h"
#include "cache/layout.h"

namespace estafet {

// Where one sequence keeps one part.
struct PagedPart {
  const Placement& placement;
  std::span<const PageId> table;
};

// Turns rectangles of cells into few runs. Strides are never negative, and a run's pieces never overlap.
class RunBuilder {
 public:
  void add(const PagedPart& source, const PagedPart& destination, Range rows, Range heads);
  std::vector<CopyRun> finish() &&;

 private:
  struct Axis {
    int64_t count = 1;
    int64_t source_stride = 0;
    int64_t destination_stride = 0;
  };
  struct Entry {
    int64_t first_token = 0;
    CopyRun run;
  };

  void add_grid(Entry cell, Axis inner, Axis outer);
  void append(const Entry& entry);

  std::vector<Entry> entries_;
};

}  // namespace estafet
