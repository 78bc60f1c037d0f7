#pragma once

#include <cstdint>
#include <span>

#include "sampling/sampler.h"

namespace estafet {

// What is done with one row of logits. A step's rows are numbered in the order in which they are sampled.
struct SampleRow {
  const SamplingParams* params = nullptr;  // null if the row is only scored
  uint64_t sequence = 0;                   // under one key, `settled` only ever grows; 0 is no key
  std::span<const TokenId> settled;        // the prompt, and the output that is final
  std::span<const TokenId> pending;        // what follows them: guesses, or a placeholder
  int prompt_length = 0;
  int choice = 0;
  std::span<const uint32_t> mask;  // see SamplingHistory
  // Without params, the sample is this token with its score, and so many of the likeliest.
  TokenId scored = 0;
  int top_scores = 0;
};

// What Backend::sample() means, for logits in host memory. `previous` has the tokens of the previous step's samples.
Sample sample_on_host(std::span<float> logits, const SampleRow& row, std::span<const TokenId> previous);

}  // namespace estafet
