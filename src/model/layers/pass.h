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

// Deals out a backend's buffers. Every layer uses the same ones again, and every step asks in the same order.
class BufferSlots {
 public:
  explicit BufferSlots(Backend& backend) : backend_(backend) {}

  // A buffer with unspecified content.
  Tensor take(int rows, int columns, DType dtype = DType::kFloat32) {
    return backend_.buffer(next_++, rows, columns, dtype);
  }
  // The same for values that only feed a product, in the type to which that would round them.
  Tensor take_product_input(int rows, int columns) {
    return take(rows, columns, backend_.capabilities().product_input);
  }

  // Those taken so far last until release_all().
  void keep() { kept_ = next_; }
  void release_unkept() { next_ = kept_; }
  void release_all() { kept_ = next_ = 0; }

 private:
  Backend& backend_;
  int kept_ = 0;
  int next_ = 0;
};

// What the layers of one rank share during a step.
class Pass {
 public:
  Pass(Backend& backend, BufferSlots& slots, const Sharding& sharding, const Peers& peers)
      : backend_(backend),
        slots_(slots),
        sharding_(sharding),
        peers_(peers),
        ranks_(backend, sharding.tensor, peers.tensor) {}

  Backend& backend() const { return backend_; }
  const Sharding& sharding() const { return sharding_; }
  const Peers& peers() const { return peers_; }
  const TensorRanks& ranks() const { return ranks_; }

  // Only what runs the layers keeps and releases buffers. A layer takes them with the next two, and has them to its
  // end.
  BufferSlots& slots() const { return slots_; }
  Tensor buffer(int rows, int columns, DType dtype = DType::kFloat32) { return slots_.take(rows, columns, dtype); }
  Tensor product_input(int rows, int columns) { return slots_.take_product_input(rows, columns); }

  // Whether tensors have a row for each of the step's tokens at this point, or only for its outputs.
  Rows rows() const { return rows_; }
  void set_rows(Rows rows) { rows_ = rows; }

  // Where an indexer leaves its selection for later layers. It has no columns unless some layer borrows one.
  Tensor shared_selection() const { return shared_selection_; }
  void share_selection(Tensor selection) { shared_selection_ = selection; }

 private:
  Backend& backend_;
  BufferSlots& slots_;
  Sharding sharding_;
  Peers peers_;
  TensorRanks ranks_;
  Rows rows_ = Rows::kAll;
  Tensor shared_selection_;
};

}  // namespace estafet
