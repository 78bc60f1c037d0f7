#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/expert_ops.h"
#include "cuda/head_pass.h"
#include "cuda/host_experts.h"
#include "cuda/products.h"
#include "cuda/sampler.h"

namespace estafet::cuda {

// Only the device knows which experts were chosen. Every launch is sized for any choices, so a step needs no answer
// from the device, and repeats as a graph.
class GpuExpertOps final : public ExpertOps {
 public:
  GpuExpertOps(CommandQueue& queue, const StepPlan& plan, HeadPass& heads, const Sampler& sampler, Products& products,
               HostExperts& host)
      : queue_(queue), plan_(plan), heads_(heads), sampler_(sampler), products_(products), host_(host) {}

  void route(const Router& router, Rows rows, Tensor logits, const Choices& choices) override;
  // `experts` must stay as it is while the grouping is used.
  std::unique_ptr<Grouping> group(Tensor experts, int count) override;
  void multiply_tokens(const Grouping& grouping, ExpertBank bank, Tensor input, Tensor output) override;
  void multiply_grouped(const Grouping& grouping, ExpertBank bank, Tensor input, Tensor output) override;
  void spread(const Grouping& grouping, Tensor input, std::optional<Tensor> weights, Tensor grouped) override;
  void combine(const Grouping& grouping, Tensor grouped, std::optional<Tensor> weights, Tensor output,
               bool accumulate) override;

  // For each expert's projection that is loaded.
  void expect(const LinearSource& source);
  // About what each token of a step needs for its grouped rows.
  int64_t token_bytes() const { return token_bytes_; }

 private:
  void multiply(const Grouping& grouping, ExpertBank bank, bool by_token, Tensor input, Tensor output);
  void launch_choice_rows(KernelId kernel, const Grouping& grouping, Tensor tokens, std::optional<Tensor> weights,
                          Tensor grouped, bool accumulate);
  std::shared_ptr<Allocation> free_lists(size_t bytes);

  CommandQueue& queue_;
  const StepPlan& plan_;
  HeadPass& heads_;
  const Sampler& sampler_;
  Products& products_;
  HostExperts& host_;
  std::vector<std::shared_ptr<Allocation>> lists_;  // those that no grouping holds are free
  int64_t token_bytes_ = 0;
};

}  // namespace estafet::cuda
