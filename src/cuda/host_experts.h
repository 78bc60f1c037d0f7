#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/expert_ops.h"
#include "cuda/cuda_backend.h"
#include "cuda/host_copier.h"

namespace estafet::cuda {

// The routed experts that stay in the host's memory, where the CPU multiplies them. Routing and the sum of a token's
// results stay on the GPU, so every layout of ranks still gives the same bits.
class HostExperts {
 public:
  HostExperts(Backend& gpu, HostCopier& copier) : gpu_(gpu), copier_(copier) {}

  void place(ExpertPlacement placement, const CpuOptions& options);
  // What it adds to the GPU's.
  std::string arithmetic() const;

  bool takes(const LinearSource& source) const;
  std::unique_ptr<Linear> load(const LinearSource& source) { return cpu_->load_linear(source); }

  // As ExpertOps, with the GPU's tensors. Both wait for the GPU.
  std::unique_ptr<Grouping> group(Tensor experts, int count);
  void multiply(const Grouping& grouping, ExpertBank bank, bool by_token, Tensor input, Tensor output);

 private:
  Tensor fetch(Tensor input);
  // The GPU must be idle.
  void deliver(Tensor output);

  Backend& gpu_;
  HostCopier& copier_;
  ExpertPlacement placement_;
  std::unique_ptr<Backend> cpu_;  // null if all experts are on the GPU
  std::vector<float> inputs_;
  std::vector<float> results_;
  std::vector<uint16_t> narrow_;
};

}  // namespace estafet::cuda
