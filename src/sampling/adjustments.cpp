#include "sampling/adjustments.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "base/error.h"
#include "sampling/vector_ops.h"

namespace estafet::sampling {
namespace {

float& logit_of(std::span<float> logits, TokenId token) {
  ESTAFET_CHECK(token >= 0 && token < count_of(logits));
  return logits[token];
}

void keep_only(std::span<float> logits, std::span<const TokenId> allowed) {
  thread_local std::vector<float> kept;
  kept.clear();
  for (const TokenId token : allowed) kept.push_back(logit_of(logits, token));
  std::ranges::fill(logits, kMasked);
  for (size_t at = 0; at < allowed.size(); ++at) logits[allowed[at]] = kept[at];
}

void keep_marked(std::span<float> logits, std::span<const uint32_t> mask) {
  ESTAFET_CHECK(mask.size() * kMaskWordBits >= logits.size());
  for (size_t first = 0; first < logits.size(); first += kMaskWordBits) {
    const std::span<float> group = logits.subspan(first, std::min(kMaskWordBits, logits.size() - first));
    uint32_t barred = ~mask[first / kMaskWordBits];
    if (barred == ~uint32_t{0}) {
      std::ranges::fill(group, kMasked);
      continue;
    }
    for (; barred != 0; barred &= barred - 1) {
      if (const size_t at = std::countr_zero(barred); at < group.size()) group[at] = kMasked;
    }
  }
}

void ban_sequence(std::span<float> logits, std::span<const TokenId> sequence, const SamplingHistory& history) {
  const int start = history.size() + 1 - count_of(sequence);
  if (sequence.empty() || start < history.prompt_length) return;
  for (int index = start; index < history.size(); ++index) {
    if (history.at(index) != sequence[index - start]) return;
  }
  logit_of(logits, sequence.back()) = kMasked;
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

}  // namespace

void adjust_logits(std::span<float> logits, const SamplingParams& params, const SamplingHistory& history) {
  ESTAFET_CHECK(history.prompt_length >= 0 && history.prompt_length <= count_of(history.tokens));
  if (!history.mask.empty()) keep_marked(logits, history.mask);
  if (!params.allowed_tokens.empty()) keep_only(logits, params.allowed_tokens);
  for (const std::vector<TokenId>& sequence : params.banned_sequences) ban_sequence(logits, sequence, history);
  for (const auto& [token, bias] : params.logit_bias) logit_of(logits, token) += bias;
  if (history.size() - history.prompt_length < params.min_tokens) {
    for (const TokenId token : params.end_tokens) {
      // A checkpoint may name an end token that its own embedding lacks.
      if (token >= 0 && token < count_of(logits)) logits[token] = kMasked;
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

}  // namespace estafet::sampling
