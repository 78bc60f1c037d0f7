#include "sampling/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "sampling/vector_ops.h"

namespace estafet {
namespace {

float& logit_of(std::span<float> logits, TokenId token) {
  ESTAFET_CHECK(token >= 0 && token < count_of(logits));
  return logits[token];
}

void keep_only(std::span<float> logits, std::span<const TokenId> allowed) {
  thread_local std::vector<float> kept;
  kept.clear();
  for (const TokenId token : allowed) kept.push_back(logit_of(logits, token));
  std::ranges::fill(logits, sampling::kMasked);
  for (size_t at = 0; at < allowed.size(); ++at) logits[allowed[at]] = kept[at];
}

void keep_marked(std::span<float> logits, std::span<const uint32_t> mask) {
  ESTAFET_CHECK(mask.size() * kMaskWordBits >= logits.size());
  for (size_t first = 0; first < logits.size(); first += kMaskWordBits) {
    const std::span<float> group = logits.subspan(first, std::min(kMaskWordBits, logits.size() - first));
    uint32_t barred = ~mask[first / kMaskWordBits];
    if (barred == ~uint32_t{0}) {
      std::ranges::fill(group, sampling::kMasked);
      continue;
    }
    for (; barred != 0; barred &= barred - 1) {
      if (const size_t at = std::countr_zero(barred); at < group.size()) group[at] = sampling::kMasked;
    }
  }
}

void ban_sequence(std::span<float> logits, std::span<const TokenId> sequence, const SamplingHistory& history) {
  const int start = history.size() + 1 - count_of(sequence);
  if (sequence.empty() || start < history.prompt_length) return;
  for (int index = start; index < history.size(); ++index) {
    if (history.at(index) != sequence[index - start]) return;
  }
  logit_of(logits, sequence.back()) = sampling::kMasked;
}

// Calls `change(logit, occurrences)` once for each distinct token of the history from `first` on.
template <typename Change>
void change_distinct(std::span<float> logits, const SamplingHistory& history, int first, const Change& change) {
  thread_local std::vector<int> counts;  // all zero between calls
  if (counts.size() < logits.size()) counts.resize(logits.size());
  for (int index = first; index < history.size(); ++index) {
    const TokenId token = history.at(index);
    ESTAFET_CHECK(token >= 0 && token < count_of(logits));
    ++counts[token];
  }
  for (int index = first; index < history.size(); ++index) {
    const TokenId token = history.at(index);
    if (const int count = std::exchange(counts[token], 0); count > 0) change(logits[token], count);
  }
}

// Applies, in vLLM's order: the mask, allowed tokens, banned sequences, logit bias, min_tokens and the penalties.
void adjust_logits(std::span<float> logits, const SamplingParams& params, const SamplingHistory& history) {
  ESTAFET_CHECK(history.prompt_length >= 0 && history.prompt_length <= count_of(history.tokens));
  if (!history.mask.empty()) keep_marked(logits, history.mask);
  if (!params.allowed_tokens.empty()) keep_only(logits, params.allowed_tokens);
  for (const std::vector<TokenId>& sequence : params.banned_sequences) ban_sequence(logits, sequence, history);
  for (const auto& [token, bias] : params.logit_bias) logit_of(logits, token) += bias;
  if (history.size() - history.prompt_length < params.min_tokens) {
    for (const TokenId token : params.end_tokens) {
      // A checkpoint may name an end token that its own embedding lacks.
      if (token >= 0 && token < count_of(logits)) logits[token] = sampling::kMasked;
    }
  }
  if (params.repetition_penalty != 1) {
    change_distinct(logits, history, 0, [&](float& logit, int /*count*/) {
      logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
    });
  }
  if (params.frequency_penalty != 0 || params.presence_penalty != 0) {
    change_distinct(logits, history, history.prompt_length, [&](float& logit, int count) {
      logit -= params.frequency_penalty * static_cast<float>(count);
      logit -= params.presence_penalty;
    });
  }
}

double uniform_from(uint64_t key) { return static_cast<double>(mix64(key) >> 11U) * 0x1p-53; }

// The index at which the running sum of the weights passes `target`.
size_t index_at_mass(std::span<const float> weights, double target) {
  constexpr size_t kBlock = 512;
  for (size_t start = 0; start < weights.size(); start += kBlock) {
    const std::span<const float> block = weights.subspan(start, std::min(kBlock, weights.size() - start));
    if (const double mass = sampling::sum_weights(block); mass <= target) {
      target -= mass;
      continue;
    }
    for (size_t at = 0; at < block.size(); ++at) {
      target -= block[at];
      if (target < 0) return start + at;
    }
  }
  return sampling::argmax(weights);  // rounding left the target past the last weight
}

// Zeroes the weight at `index` and all that rank behind it.
void keep_ahead_of(std::span<float> weights, size_t index) {
  const float own = weights[index];
  sampling::zero_below(weights.first(index), own);
  sampling::zero_below(weights.subspan(index), std::nextafter(own, 2 * own));
}

// Draws an index after temperature, min-p and top-p, without sorting. `peak` is the largest logit, and is not masked.
// The same key gives the same draw. Overwrites `logits`.
size_t draw_index(std::span<float> logits, float peak, const SamplingParams& params, uint64_t key) {
  sampling::to_weights(logits, peak, 1 / params.temperature);
  const std::span<float> weights = logits;  // the largest is exactly 1
  if (params.min_p > 0) sampling::zero_below(weights, params.min_p);
  double mass = sampling::sum_weights(weights);
  const double nucleus = params.top_p * mass;
  // Top-p by rejection: a token is in the nucleus if the tokens ahead of it do not fill it. A rejected token takes all
  // behind it out of the next round, which halves the mass on average.
  for (uint64_t round = 0;; ++round) {
    const size_t index = index_at_mass(weights, uniform_from(key + round) * mass);
    if (params.top_p >= 1) return index;
    keep_ahead_of(weights, index);
    mass = sampling::sum_weights(weights);
    if (mass < nucleus || mass == 0) return index;
  }
}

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
  return kept[draw_index(logits.first(kept.size()), peak, params, key)].token;
}

TokenId choose_token(std::span<float> logits, const SamplingParams& params, const SamplingHistory& history) {
  adjust_logits(logits, params, history);
  const size_t best = sampling::argmax(logits);
  const float peak = sampling::sanitized(logits[best]);
  if (peak == sampling::kMasked) return last_resort(params, history.mask);
  if (params.temperature < kGreedyBelowTemperature) return static_cast<TokenId>(best);
  const uint64_t key = draw_key(params, history.choice, history.size());
  // Min-p and top-k each keep a leading part of the ranking, so their order does not matter.
  if (params.top_k > 0 && params.top_k < count_of(logits)) return draw_from_top_k(logits, peak, params, key);
  return static_cast<TokenId>(draw_index(logits, peak, params, key));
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
