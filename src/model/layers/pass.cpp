#include "model/layers/pass.h"

#include <vector>

#include "backend/collective_ops.h"

namespace estafet {
namespace {

Tensor share_of_columns(Place place, Tensor whole) {
  const Range own = place.share_of(whole.columns);
  return whole.slice_columns(own.begin, own.size());
}

Tensor share_of_rows(Place place, Tensor whole) {
  const Range own = place.share_of(whole.rows);
  return whole.slice_rows(own.begin, own.size());
}

}  // namespace

Tensor TensorRanks::own_columns(Tensor whole) const { return share_of_columns(place_, whole); }
void TensorRanks::gather_columns(Tensor whole) const { gather(whole, share_of_columns); }
Tensor TensorRanks::own_rows(Tensor whole) const { return share_of_rows(place_, whole); }
void TensorRanks::gather_rows(Tensor whole) const { gather(whole, share_of_rows); }

void TensorRanks::embed(const Linear& table, int table_rows, Tensor output) const {
  backend_.embed(table, place_.share_of(table_rows), output);
  if (place_.count == 1) return;
  std::vector<int> id_ends(place_.count);
  for (int rank = 0; rank < place_.count; ++rank) id_ends[rank] = Place{rank, place_.count}.share_of(table_rows).end;
  backend_.collectives().gather_embeddings(*group_, id_ends, output);
}

void TensorRanks::gather(Tensor whole, Tensor (*share_of)(Place, Tensor)) const {
  if (place_.count == 1 || whole.rows == 0) return;
  std::vector<Tensor> shares(place_.count);
  for (int rank = 0; rank < place_.count; ++rank) shares[rank] = share_of({rank, place_.count}, whole);
  backend_.collectives().all_gather(*group_, shares);
}

}  // namespace estafet
