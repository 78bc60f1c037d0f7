#pragma once

#include <span>

#include "sampling/sampler.h"

namespace estafet::sampling {

// Applies, in vLLM's order: the mask, allowed tokens, banned sequences, logit bias, min_tokens and the penalties.
void adjust_logits(std::span<float> logits, const SamplingParams& params, const SamplingHistory& history);

}  // namespace estafet::sampling
