#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/shared_list.h"
#include "base/types.h"
#include "sampling/constraint.h"

namespace estafet {

// Already validated: ranges are the API's, and token ids lie inside the vocabulary.
struct SamplingParams {
  float temperature = 1;  // 0 is greedy
  int top_k = 0;          // 0 keeps every token
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  // Shared, since each of a request's prompts has a copy of these params.
  SharedList<std::pair<TokenId, float>> logit_bias;
  SharedList<TokenId> allowed_tokens;  // empty allows all
  // Each sequence's last token is never sampled after the others.
  SharedList<std::vector<TokenId>> banned_sequences;
  uint64_t seed = 0;
  int min_tokens = 0;
  std::vector<TokenId> end_tokens;  // not sampled until there are min_tokens
  std::optional<int> logprobs;      // how many of the likeliest tokens to report
};

struct RankedToken {
  TokenId token = 0;
  float logprob = 0;
  int rank = 0;  // 1 for the likeliest

  bool operator==(const RankedToken&) const = default;
};

// From the model's raw logits, before any penalty or temperature.
struct TokenScore {
  RankedToken chosen;
  std::vector<RankedToken> top;  // likeliest first; ties go to the lower id

  bool operator==(const TokenScore&) const = default;
};

struct SamplingHistory {
  std::span<const TokenId> tokens;  // the prompt, then the output so far
  int prompt_length = 0;
  int choice = 0;
  std::span<const uint32_t> mask;   // a TokenMask, which prevails where the params would leave no token
  std::span<const TokenId> latest;  // further output after `tokens`, which so need not be copied to be extended

  int size() const { return count_of(tokens) + count_of(latest); }
  TokenId at(int index) const { return index < count_of(tokens) ? tokens[index] : latest[index - count_of(tokens)]; }
};

struct Sample {
  TokenId token = 0;
  std::optional<TokenScore> score;  // if params.logprobs is set
};

// These three are for a device that samples by itself.
inline constexpr float kGreedyBelowTemperature = 1e-5F;
uint64_t draw_key(const SamplingParams& params, int choice, int position);
// The token that is taken when every logit is masked.
TokenId last_resort(const SamplingParams& params, std::span<const uint32_t> mask);

// A pure function of its arguments: the draw is keyed by (seed, choice, position). May overwrite `logits`.
Sample sample_token(std::span<float> logits, const SamplingParams& params, const SamplingHistory& history);

// Bit for bit what sample_token reports for the same logits and token.
TokenScore score_token(std::span<const float> logits, TokenId token, int top_count);

}  // namespace estafet
