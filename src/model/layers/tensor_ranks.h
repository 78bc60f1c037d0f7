#pragma once

#include <span>

#include "backend/backend.h"
#include "model/parallel.h"

namespace estafet {

// How the ranks that divide a layer share out a tensor, and put it together again. One rank's share is all of it.
class TensorRanks {
 public:
  // `group` is null for one rank.
  TensorRanks(Backend& backend, Place place, Collective* group) : backend_(backend), place_(place), group_(group) {}

  // This rank's share of the columns. Whole heads that the ranks divide evenly are such a share.
  Tensor own_columns(Tensor whole) const;
  // Fills in the other ranks' shares.
  void gather_columns(Tensor whole) const;
  // The same for rows.
  Tensor own_rows(Tensor whole) const;
  void gather_rows(Tensor whole) const;

  // Looks up the step's tokens in a table of which each rank holds its share of `table_rows`.
  void embed(const Linear& table, int table_rows, Tensor output) const;

 private:
  void gather(Tensor whole, Tensor (*share_of)(Place, Tensor)) const;

  Backend& backend_;
  Place place_;
  Collective* group_;
};

}  // namespace estafet
