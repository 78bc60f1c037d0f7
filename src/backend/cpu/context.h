#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"
#include "backend/cpu/host_cache.h"
#include "backend/cpu/step.h"
#include "backend/cpu/workspace.h"

namespace estafet::cpu {

// What the CPU backend's groups of operations share.
struct Context {
  Machine machine;
  std::optional<HostCache> cache;
  Step step;
  Scratch scratch;  // within one operation
};

// Each keeps a reference to the context.
std::unique_ptr<ExpertOps> make_expert_ops(Context& context);
std::unique_ptr<LatentOps> make_latent_ops(Context& context);
std::unique_ptr<RecurrentOps> make_recurrent_ops(Context& context);
std::unique_ptr<SparseOps> make_sparse_ops(Context& context);
std::unique_ptr<StreamOps> make_stream_ops(Context& context);

}  // namespace estafet::cpu
