#pragma once

#include <mutex>
#include <vector>

#include "cluster/rank_group.h"
#include "transfer/cell_access.h"

namespace estafet {

// The cache of one replica's workers.
class RemoteCells final : public CellAccess {
 public:
  RemoteCells(RankGroup& group, Range ranks, const PageGeometry& geometry);

  // No memory backs it.
  const CacheLayout& layout() const override { return whole_; }
  void read_parcel(const CellSelection& cells, std::span<std::byte> parcel) override;
  void write_parcel(const CellSelection& cells, std::span<const std::byte> parcel) override;

  // For each of the layout's parts, the heads that the rank holds. It counts within the replica.
  std::vector<Range> heads_of(int rank) const;

 private:
  struct Holding {
    int placement = 0;  // in the rank's own layout
    Range heads;
    bool first = false;  // no earlier rank holds the same
  };

  struct Piece {
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  // A rank's own parcel is these pieces of the whole one, back to back.
  struct Portion {
    CellSelection cells;
    std::vector<Piece> pieces;
  };

  Portion portion_of(int rank, const CellSelection& cells, bool with_copies) const;
  void send(int rank, control::CellRequest request);

  RankGroup& group_;
  Range ranks_;
  CacheLayout whole_;
  std::vector<std::vector<Holding>> holdings_;  // by rank and part
  std::mutex mutex_;                            // answers come in the order of the requests
};

}  // namespace estafet
