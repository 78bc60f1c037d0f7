#include "sampling/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "base/error.h"
#include "base/hash.h"
#include "sampling/adjustments.h"
#include "sampling/draw.h"
#include "sampling/vector_ops.h"

namespace estafet {
namespace {

struct Candidate {
  float logit;
  TokenId token;
};

constexpr auto kRanksAhead = [](const Candidate& left, const Candidate& right) {
  return left.logit != right.logit ? left.logit > right.logit : left.token < right.token;
};

// The `count` likeliest tokens, in no particular order. The bar rises each time that twice as many have cleared it,
// so most of the vocabulary is skipped by a vector comparison.
std::vector<Candidate> likeliest(std::span<const float> logits, size_t count) {
  std::vector<Candidate> kept;
  if (count == 0) return kept;
  kept.reserve(2 * count);
  const auto keep = [&](size_t at) { kept.push_back({sampling::sanitized(logits[at]), static_cast<TokenId>(at)}); };
  const auto trim = [&] {
    std::ranges::nth_element(kept, kept.begin() + static_cast<ptrdiff_t>(count - 1), kRanksAhead);
    kept.resize(count);
    return kept.back().logit;
  };
  for (size_t at = 0; at < count; ++at) keep(at);
  float bar = trim();
  for (size_t at = count; (at = sampling::find_above(logits, at, bar)) < logits.size(); ++at) {
    keep(at);
    if (kept.size() == 2 * count) bar = trim();
  }
  trim();
  return kept;
}

TokenId draw_from_top_k(std::span<float> logits, float peak, const SamplingParams& params, uint64_t key) {
  std::vector<Candidate> kept = likeliest(logits, params.top_k);
  std::ranges::sort(kept, {}, &Candidate::token);
  std::ranges::transform(kept, logits.begin(), &Candidate::logit);
  return kept[sampling::draw_index(logits.first(kept.size()), peak, params, key)].token;
}

TokenId choose_token(std::span<float> logits, const SamplingParams& params, const SamplingHistory& history) {
  sampling::adjust_logits(logits, params, history);
  const size_t best = sampling::argmax(logits);
  const float peak = sampling::sanitized(logits[best]);
  if (peak == sampling::kMasked) return last_resort(params, history.mask);
  if (params.temperature < kGreedyBelowTemperature) return static_cast<TokenId>(best);
  const uint64_t key = draw_key(params, history.choice, history.size());
  // Min-p and top-k each keep a leading part of the ranking, so their order does not matter.
  if (params.top_k > 0 && params.top_k < count_of(logits)) return draw_from_top_k(logits, peak, params, key);
  return static_cast<TokenId>(sampling::draw_index(logits, peak, params, key));
}

}  // namespace

uint64_t draw_key(const SamplingParams& params, int choice, int position) {
  return mix64(mix64(mix64(params.seed) + choice) + position);
}

TokenId last_resort(const SamplingParams& params, std::span<const uint32_t> mask) {
  for (size_t word = 0; word < mask.size(); ++word) {
    if (mask[word] != 0) return static_cast<TokenId>((word * kMaskWordBits) + std::countr_zero(mask[word]));
  }
  return params.allowed_tokens.empty() ? 0 : std::ranges::min(params.allowed_tokens);
}

Sample sample_token(std::span<float> logits, const SamplingParams& params, const SamplingHistory& history) {
  ESTAFET_CHECK(!logits.empty());
  if (!params.logprobs) return {.token = choose_token(logits, params, history)};
  thread_local std::vector<float> scratch;
  scratch.assign(logits.begin(), logits.end());
  const TokenId token = choose_token(scratch, params, history);
  return {.token = token, .score = score_token(logits, token, *params.logprobs)};
}

TokenScore score_token(std::span<const float> logits, TokenId token, int top_count) {
  ESTAFET_CHECK(token >= 0 && token < count_of(logits));
  const float peak = sampling::sanitized(logits[sampling::argmax(logits)]);
  const double log_total = std::log(sampling::sum_exp(logits, peak));
  const auto ranked = [&](TokenId id, int ahead) {
    const float logit = sampling::sanitized(logits[id]);
    const float logprob = logit == sampling::kMasked ? logit : (logit - peak) - static_cast<float>(log_total);
    return RankedToken{.token = id, .logprob = logprob, .rank = ahead + 1};
  };
  TokenScore score{.chosen = ranked(token, static_cast<int>(sampling::count_ahead(logits, token)))};
  std::vector<Candidate> top = likeliest(logits, std::clamp(top_count, 0, count_of(logits)));
  std::ranges::sort(top, kRanksAhead);
  score.top.reserve(top.size());
  for (const Candidate& candidate : top) score.top.push_back(ranked(candidate.token, count_of(score.top)));
  return score;
}

}  // namespace estafet
