#pragma once

#include <functional>
#include <string_view>

#include "model/family.h"
#include "model/layers/feed_forward/mixture.h"

// Readers of a mixture's settings, under each name that some family has for them. What a configuration leaves out keeps
// the value that it has in `mixture`, so put a family's defaults there.

namespace estafet {

// False if the number of experts is given as 0.
bool has_experts(const Settings& settings);

// The number of experts, how many a token takes, and their size.
MixtureSpec read_mixture(const Settings& settings, const DecoderSpec& spec, MixtureSpec mixture = {},
                         std::string_view size_key = "moe_intermediate_size");

// The layers that mlp_layer_types gives experts, or without that setting those that `usually` picks.
LayerSet read_sparse_layers(const Settings& settings, int layers, const std::function<bool(int layer)>& usually);

// After read_mixture(): norm_topk_prob, routed_scaling_factor, scoring_func, n_group and topk_group. A null n_group, or
// a topk_method of greedy, means no groups. The other methods change nothing, so set group_leaders and correction_bias.
void read_routing(const Settings& settings, MixtureSpec& mixture);

// After read_mixture(): n_shared_experts, which together are one MLP.
void read_shared_experts(const Settings& settings, MixtureSpec& mixture, int default_count);

}  // namespace estafet
