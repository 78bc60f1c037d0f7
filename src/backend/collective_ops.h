#pragma once

#include <cstdint>
#include <span>

#include "backend/tensor.h"
#include "base/collective.h"

namespace estafet {

// Moves tensors between ranks, in order with the backend's other operations. Every rank of a group makes the same
// calls.
class CollectiveOps {
 public:
  virtual ~CollectiveOps() = default;

  // For each group, before its other calls and in the same order on every rank. A device may find a faster way than
  // the group's own. With a `pipe`, the group is its sender and its receiver.
  virtual void connect(Collective& /*group*/, const Pipe* /*pipe*/) {}

  // Rank r has filled shares[r], and gets the rest.
  virtual void all_gather(Collective& group, std::span<const Tensor> shares) = 0;
  // A row for each of the step's tokens. Each rank has filled those whose ids it holds, which end at id_ends[rank].
  virtual void gather_embeddings(Collective& group, std::span<const int> id_ends, Tensor whole) = 0;
  // The edges count rows. Piece r of `sent` goes to rank r, and piece r of `received` comes from it.
  virtual void all_to_all(Collective& group, Tensor sent, std::span<const int64_t> sent_edges, Tensor received,
                          std::span<const int64_t> received_edges) = 0;
  virtual void send(Pipe& pipe, Tensor values) = 0;
  virtual void receive(Pipe& pipe, Tensor values) = 0;
};

}  // namespace estafet
