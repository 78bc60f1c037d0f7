#pragma once

#include <optional>

#include "backend/expert_ops.h"
#include "model/layers/layer.h"

namespace estafet {

// How a checkpoint lays out each expert's matrix in a tensor that has all of them.
struct ExpertStacking {
  bool transposed = false;   // a row for each input, unless the tensor's shape or its quantised blocks say otherwise
  bool interleaved = false;  // the gate's outputs alternate with the up part's
};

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

  Activation activation = Activation::kNone;  // with one, no expert has a gate
  bool router_bias = false;                   // added to the logits
  bool expert_bias = false;                   // on each projection of the routed experts
  bool expert_factors = false;                // router.per_expert_scale multiplies the weights
  bool weighs_inputs = false;                 // a weight multiplies its expert's input instead of the result
  // With it the router does not read through BlockInput::norm, but through a norm whose weight is router.scale.
  std::optional<NormForm> router_norm;
  // Unless 0, the routed experts work on vectors of this size, between fc1_latent_proj and fc2_latent_proj.
  int latent_size = 0;
  ExpertStacking stacking;

  int routed_width() const { return latent_size > 0 ? latent_size : hidden_size; }
};

// A router, MLPs to choose from, and perhaps a shared one. mixture_tensors.cpp lists the spellings, which are told from
// the tensors' names.
Plan<FeedForward> plan_mixture(const MixtureSpec& spec);

}  // namespace estafet
