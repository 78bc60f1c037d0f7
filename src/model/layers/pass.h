#pragma once

#include "backend/backend.h"
#include "model/layers/tensor_ranks.h"
#include "model/parallel.h"

namespace estafet {

// Deals out a backend's buffers. Every layer uses the same ones again, and every step asks in the same order.
class BufferSlots {
 public:
  explicit BufferSlots(Backend& backend) : backend_(backend) {}

  Tensor take(int rows, int columns, DType dtype) { return backend_.buffer(next_++, rows, columns, dtype); }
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

  // A buffer with unspecified content, valid until the layer ends.
  Tensor buffer(int rows, int columns, DType dtype = DType::kFloat32) { return slots_.take(rows, columns, dtype); }
  // The same for values that only feed a product, in the type to which that would round them.
  Tensor product_input(int rows, int columns) { return buffer(rows, columns, backend_.capabilities().product_input); }

  // The rows that tensors have at this point.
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
