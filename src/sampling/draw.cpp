#include "sampling/draw.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "sampling/vector_ops.h"

namespace estafet::sampling {
namespace {

double uniform_from(uint64_t key) { return static_cast<double>(mix64(key) >> 11U) * 0x1p-53; }

// The index at which the running sum of the weights passes `target`.
size_t index_at_mass(std::span<const float> weights, double target) {
  constexpr size_t kBlock = 512;
  for (size_t start = 0; start < weights.size(); start += kBlock) {
    const std::span<const float> block = weights.subspan(start, std::min(kBlock, weights.size() - start));
    if (const double mass = sum_weights(block); mass <= target) {
      target -= mass;
      continue;
    }
    for (size_t at = 0; at < block.size(); ++at) {
      target -= block[at];
      if (target < 0) return start + at;
    }
  }
  return argmax(weights);  // rounding left the target past the last weight
}

// Zeroes the weight at `index` and all that rank behind it.
void keep_ahead_of(std::span<float> weights, size_t index) {
  const float own = weights[index];
  zero_below(weights.first(index), own);
  zero_below(weights.subspan(index), std::nextafter(own, 2 * own));
}

}  // namespace

size_t draw_index(std::span<float> logits, float peak, const SamplingParams& params, uint64_t key) {
  to_weights(logits, peak, 1 / params.temperature);
  const std::span<float> weights = logits;  // the largest is exactly 1
  if (params.min_p > 0) zero_below(weights, params.min_p);
  double mass = sum_weights(weights);
  const double nucleus = params.top_p * mass;
  // Top-p by rejection: a token is in the nucleus if the tokens ahead of it do not fill it. A rejected token takes all
  // behind it out of the next round, which halves the mass on average.
  for (uint64_t round = 0;; ++round) {
    const size_t index = index_at_mass(weights, uniform_from(key + round) * mass);
    if (params.top_p >= 1) return index;
    keep_ahead_of(weights, index);
    mass = sum_weights(weights);
    if (mass < nucleus || mass == 0) return index;
  }
}

}  // namespace estafet::sampling
