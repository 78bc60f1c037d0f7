#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace estafet {

// What one layer does for each earlier token that a token attends to.
struct ContextCost {
  double multiply_adds = 0;
  double values_read = 0;  // from the cache
  int most_tokens = 0;     // 0 is no limit
};

// The work of one token, from which the benchmarks derive their ceilings.
struct ModelCost {
  int64_t parameters = 0;
  int64_t expert_parameters = 0;  // among them, those of routed experts
  int mixtures = 0;
  double layer_weights = 0;      // that a token is multiplied by, so of experts only those that it is routed to
  double sensitive_weights = 0;  // among layer_weights
  double routed_weights = 0;     // among layer_weights, those of routed experts
  double head_weights = 0;
  double state_values = 0;  // of recurrent state, which each token reads and writes
  std::vector<ContextCost> contexts;
  int64_t mixer_values = 0;  // about the most activations that a token has in one latent, sparse or recurrent layer

  void add_mixer(int64_t values) { mixer_values = std::max(mixer_values, values); }
};

}  // namespace estafet
