#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "transfer/planner.h"

namespace estafet {

struct CellSelection {
  std::vector<PageTable> tables;  // by pool
  std::vector<Slice> slices;
};

// An engine's cache as parcels of the whole model, whichever ranks hold the cells. Slices refer to layout(), and a
// parcel has parcel_bytes(). Any thread may call it, without the engine's lock and with the pages pinned, also during
// a step that does not write those cells. A call returns when it is done, and throws kUnavailable if a rank has failed.
class CellAccess {
 public:
  virtual ~CellAccess() = default;

  // Every part, with all its heads.
  virtual const CacheLayout& layout() const = 0;
  virtual void read_parcel(const CellSelection& cells, std::span<std::byte> parcel) = 0;
  virtual void write_parcel(const CellSelection& cells, std::span<const std::byte> parcel) = 0;
};

}  // namespace estafet
