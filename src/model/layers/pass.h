#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "model/parallel.h"

namespace estafet {

// What the layers of one rank share during a step.
class Pass {
 public:
  Pass(Backend& backend, const Sharding& sharding, const Peers& peers)
      : backend_(backend), sharding_(sharding), peers_(peers) {}

  Backend& backend() const { return backend_; }
  const Sharding& sharding() const { return sharding_; }
  const Peers& peers() const { return peers_; }
  const Batch& batch() const { return *batch_; }
  // The rows that tensors have at this point.
  Rows rows() const { return rows_; }

  // Where an indexer leaves its selection for later layers. It has no columns unless some layer borrows one.
  Tensor shared_selection() const { return shared_selection_; }
  void share_selection(Tensor selection) { shared_selection_ = selection; }

  // A buffer with unspecified content, valid until the layer ends.
  Tensor buffer(int rows, int columns) { return backend_.buffer(next_slot_++, rows, columns); }

  // This rank's share of the columns. Whole heads that the ranks divide evenly are such a share.
  Tensor own_columns(Tensor whole) const;
  // Fills in the other ranks' shares.
  void gather_columns(Tensor whole);
  // The same for rows.
  Tensor own_rows(Tensor whole) const;
  void gather_rows(Tensor whole);
  // For what ranks exchange. It is valid until the next call on this pass, other than buffer().
  std::span<float> host_memory(int64_t count);
  // Looks up rows of a table, of which each rank holds its share of `table_rows`.
  void embed(const Linear& table, int table_rows, std::span<const TokenId> rows, Tensor output);

  // The rest is for the decoder.
  void start_step(const Batch& batch);
  // Buffers taken so far last for the whole step.
  void keep_buffers() { kept_slots_ = next_slot_; }
  void start_layer() { next_slot_ = kept_slots_; }
  Tensor output_rows_of(Tensor all);
  void narrow_to_outputs() { rows_ = Rows::kOutputs; }
  void send(Pipe& pipe, Tensor values);
  void receive(Pipe& pipe, Tensor values);

 private:
  // `share_of(place, whole)` is the part that a rank has.
  void gather(Tensor whole, Tensor (*share_of)(Place, Tensor));
  // `edges` count floats of host_.
  void exchange(std::vector<int64_t> edges);

  Backend& backend_;
  Sharding sharding_;
  Peers peers_;
  const Batch* batch_ = nullptr;
  Rows rows_ = Rows::kAll;
  Tensor shared_selection_;
  int kept_slots_ = 0;
  int next_slot_ = 0;
  std::vector<float> host_;
};

}  // namespace estafet
