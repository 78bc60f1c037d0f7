#pragma once

#include "backend/expert_ops.h"
#include "model/layers/layer.h"

namespace estafet {

struct MixtureSpec {
  int hidden_size = 0;
  int experts = 0;
  int expert_size = 0;
  Routing routing;
  bool correction_bias = false;  // e_score_correction_bias
  int routed_token_ids = 0;      // unless 0, the table tid2eid has the experts of this many token ids
  Gating gating;                 // of the shared expert too
  int shared_size = 0;           // of the MLP that every token takes; 0 is none
  bool shared_gate = false;      // the sigmoid of shared_expert_gate multiplies its result
};

// A router, gated MLPs to choose from, and perhaps a shared one. mixture_tensors.cpp lists the spellings, which are
// told from the tensors' names.
Plan<FeedForward> plan_mixture(const MixtureSpec& spec);

}  // namespace estafet
