#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"
#include "backend/cpu/host_cache.h"
#include "backend/cpu/machine/machine.h"
#include "backend/cpu/step.h"
#include "base/error.h"

namespace estafet::cpu {

// What the CPU backend's groups of operations share.
struct Context {
  Machine machine;
  std::optional<HostCache> allocated_cache;
  Step step;
  Scratch scratch;  // within one operation

  const HostCache& cache() const {
    ESTAFET_CHECK(allocated_cache.has_value());
    return *allocated_cache;
  }
};

// Each keeps a reference to the context.
std::unique_ptr<CollectiveOps> make_collective_ops(Backend& backend, const Context& context);
std::unique_ptr<EncoderOps> make_encoder_ops(Context& context);
std::unique_ptr<ExpertOps> make_expert_ops(Context& context);
std::unique_ptr<HiddenOps> make_hidden_ops(Context& context);
std::unique_ptr<LatentOps> make_latent_ops(Context& context);
std::unique_ptr<RecurrentOps> make_recurrent_ops(Context& context);
std::unique_ptr<SparseOps> make_sparse_ops(Context& context);
std::unique_ptr<HyperOps> make_hyper_ops(Context& context);

}  // namespace estafet::cpu
