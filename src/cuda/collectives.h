#pragma once

#include <map>

#include "backend/collective_ops.h"
#include "cuda/cuda_backend.h"
#include "cuda/head_pass.h"
#include "cuda/nccl.h"
#include "cuda/sampler.h"

namespace estafet::cuda {

// A kernel packs the tensors into one buffer, whose bytes move, and another unpacks them. A group with NCCL moves them
// in stream order. Any other waits for the device, and moves them through pinned memory.
class DeviceCollectives final : public CollectiveOps {
 public:
  DeviceCollectives(CommandQueue& queue, const StepPlan& plan, HeadPass& heads, const Sampler& sampler,
                    const CudaOptions& options)
      : queue_(queue), plan_(plan), heads_(heads), sampler_(sampler), options_(options) {}

  // NCCL waits for the graphs that use a communicator before it lets go of that.
  ~DeviceCollectives() override { queue_.forget_group_graphs(); }

  void connect(Collective& group, const Pipe* pipe) override;

  void all_gather(Collective& group, std::span<const Tensor> shares) override;
  void gather_embeddings(Collective& group, std::span<const int> id_ends, Tensor whole) override;
  void all_to_all(Collective& group, Tensor sent, std::span<const int64_t> sent_edges, Tensor received,
                  std::span<const int64_t> received_edges) override;
  void send(Pipe& pipe, Tensor values) override;
  void receive(Pipe& pipe, Tensor values) override;

 private:
  Global<std::byte> packed(int64_t bytes);
  // Rank r's tensor arrives r * piece_bytes into the result.
  Global<std::byte> gather_pieces(Collective& group, Tensor own, int64_t piece_bytes);
  // Waits for the device. The result is as large as the packed buffer, and has the bytes from `begin` to `end`.
  std::span<std::byte> to_host(int64_t begin, int64_t end);
  void from_host(int64_t begin, int64_t end);

  CommandQueue& queue_;
  const StepPlan& plan_;
  HeadPass& heads_;
  const Sampler& sampler_;
  CudaOptions options_;
  Allocation packed_;
  Allocation pinned_;
  std::map<const Collective*, CheckedNccl> ways_;
  std::map<const Pipe*, Collective*> pairs_;
};

}  // namespace estafet::cuda
