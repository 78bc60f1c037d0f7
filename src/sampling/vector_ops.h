#pragma once

#include <cstddef>
#include <limits>
#include <span>

// The passes over a whole vocabulary. No result depends on where the values lie in memory.
namespace estafet::sampling {

inline constexpr float kMasked = -std::numeric_limits<float>::infinity();

// How every function here reads a value: NaN as masked, and infinity as the largest finite value.
constexpr float sanitized(float value) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  if (value > kLargest) return kLargest;
  return value > kMasked ? value : kMasked;
}

// The first of the largest values.
size_t argmax(std::span<const float> values);

// The first index from `from` on whose value exceeds `threshold`, or the size.
size_t find_above(std::span<const float> values, size_t from, float threshold);

// How many values are larger than the one at `index`, or equal to it and earlier.
size_t count_ahead(std::span<const float> values, size_t index);

// The sum of exp(logit - peak).
double sum_exp(std::span<const float> logits, float peak);

// Replaces each logit by exp((logit - peak) * scale), which is zero or a normal number.
void to_weights(std::span<float> logits, float peak, float scale);

void zero_below(std::span<float> weights, float floor);

double sum_weights(std::span<const float> weights);

}  // namespace estafet::sampling
