#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "sampling/sampler.h"

namespace estafet::sampling {

// Draws an index after temperature, min-p and top-p, without sorting. `peak` is the largest logit, and is not masked.
// The same key gives the same draw. Overwrites `logits`.
size_t draw_index(std::span<float> logits, float peak, const SamplingParams& params, uint64_t key);

}  // namespace estafet::sampling
