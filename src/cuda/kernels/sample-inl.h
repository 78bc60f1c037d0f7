#pragma once

#include "base/hash.h"
#include "cuda/kernels/ranking-inl.h"
#include "cuda/kernels/rows-inl.h"

namespace estafet::cuda {

// The same steps as sample_token, by one block for each row in turn.
class SampleRows {
 public:
  using Arguments = SampleArguments;
  static constexpr int kThreads = kSampleThreads;

  static ESTAFET_DEVICE void run(const Arguments& arguments) {
    for (int row = block_index(); row < arguments.rows; row += block_count()) {
      const SampleTask& task = arguments.tasks[row];
      const Global<const float> raw = arguments.logits.data.as<float>() + int64_t{row} * arguments.logits.stride;
      const int token =
          task.given_token >= 0 ? task.given_token : choose(task, adjust(arguments, task, raw), arguments.vocabulary);
      if (thread_index() == 0) arguments.samples[row] = token;
      if (task.top_count >= 0) {
        score(task, {raw, arguments.vocabulary}, token, arguments.scores + row, arguments.vocabulary);
      }
      sync_block();  // the next row reuses this block's scratch
    }
  }

 private:
  static constexpr uint32_t kInPrompt = 1U << 31U;

  static ESTAFET_DEVICE int history_token(const Arguments& arguments, const SampleTask& task, int index) {
    if (index < task.settled_count) return task.settled[index];
    return resolve_token(task.pending[index - task.settled_count], arguments.last_samples);
  }

  static ESTAFET_DEVICE Global<const float> adjust(const Arguments& arguments, const SampleTask& task,
                                                   Global<const float> raw) {
    if (!task.adjusts()) return raw;
    const Global<float> logits = arguments.adjusted + int64_t{block_index()} * arguments.vocabulary;
    copy_allowed(task, raw, logits, arguments.vocabulary);
    sync_block();
    for (int index = thread_index(); index < task.bias_count; index += kThreads) {
      const int token = task.biases[index].token;
      // A token may have several biases. The thread of its first adds them all, in order.
      if (index > 0 && task.biases[index - 1].token == token) continue;
      for (int same = index; same < task.bias_count && task.biases[same].token == token; ++same) {
        logits[token] += task.biases[same].value;
      }
    }
    sync_block();
    for (int index = thread_index(); index < task.ban_count; index += kThreads) {
      const TokenBan ban = task.bans[index];
      if (ban.after < 0 || ban.after == history_token(arguments, task, task.settled_count + task.pending_count - 1)) {
        logits[ban.token] = kMinusInfinity;
      }
    }
    if (task.penalized) penalize(arguments, task, logits);
    sync_block();
    return logits;
  }

  static ESTAFET_DEVICE void copy_allowed(const SampleTask& task, Global<const float> raw, Global<float> logits,
                                          int size) {
    constexpr int kBatch = 8;  // loads in flight
    for (int first = thread_index(); first < size; first += kBatch * kThreads) {
      float values[kBatch];
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int token = lesser(first + i * kThreads, size - 1);
        const float value = raw[token];
        values[i] = !task.mask || (task.mask[token / 32] >> (token % 32) & 1U) != 0 ? value : kMinusInfinity;
      }
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kThreads < size) logits[first + i * kThreads] = values[i];
      }
    }
  }

  // Whichever thread takes a token's count back to zero applies its penalties.
  static ESTAFET_DEVICE void penalize(const Arguments& arguments, const SampleTask& task, Global<float> logits) {
    const Global<uint32_t> counts = arguments.counts + int64_t{block_index()} * arguments.vocabulary;
    const int begin = task.repetition_penalty != 1 ? 0 : task.prompt_length;
    const int end = task.settled_count + task.pending_count;
    for (int index = begin + thread_index(); index < end; index += kThreads) {
      uint32_t& count = counts[history_token(arguments, task, index)];
      index < task.prompt_length ? atomic_or(count, kInPrompt) : atomic_add(count, 1);
    }
    sync_block();
    for (int index = begin + thread_index(); index < end; index += kThreads) {
      const int token = history_token(arguments, task, index);
      const uint32_t count = atomic_exchange(counts[token], 0);
      if (count == 0) continue;
      float logit = logits[token];
      logit = logit > 0 ? logit / task.repetition_penalty : logit * task.repetition_penalty;
      if (const uint32_t in_output = count & ~kInPrompt; in_output > 0) {
        logit = logit - task.frequency_penalty * static_cast<float>(in_output) - task.presence_penalty;
      }
      logits[token] = logit;
    }
  }

  static ESTAFET_DEVICE float relative_weight(float logit, float peak, float scale) {
    return power_of_two((logit - peak) * scale * kLog2E);
  }

  static ESTAFET_DEVICE uint64_t to_whole(float weight) {
    return static_cast<uint64_t>(weight * static_cast<float>(uint64_t{1} << kWeightBits));
  }

  static ESTAFET_DEVICE int choose(const SampleTask& task, Global<const float> logits, int size) {
    Ranking ranking(logits, size);
    const int best = token_of(ranking.find_best());
    const float peak = ranking.logit(best);
    if (peak == kMinusInfinity) return task.last_resort;
    if (task.inverse_temperature == 0) return best;

    RankKey cutoff = task.top_k > 0 && task.top_k < size ? ranking.key_at(task.top_k) : 0;
    const float scale = task.inverse_temperature;
    const float min_p = task.min_p;
    const auto weight_of = [&](int token) {
      const float logit = ranking.logit(token);
      const float weight = relative_weight(logit, peak, scale);
      return rank_key(logit, token) >= cutoff && weight >= min_p ? to_whole(weight) : 0;
    };
    uint64_t mass = Ranking::sum_parts(0, size, weight_of);
    const double nucleus = task.top_p * static_cast<double>(mass);
    // Top-p by rejection. Each round takes at least one token out, and the best is never rejected.
    for (uint64_t round = 0;; ++round) {
      const double uniform = static_cast<double>(mix64(task.key + round) >> 11U) * 0x1p-53;
      const uint64_t target = lesser(static_cast<uint64_t>(uniform * static_cast<double>(mass)), mass - 1);
      const int token = Ranking::locate(size, target, weight_of).index;
      if (task.top_p >= 1 || token == best) return token;
      cutoff = ranking.key(token) + 1;
      mass = Ranking::sum_parts(0, size, weight_of);
      if (static_cast<double>(mass) < nucleus) return token;
    }
  }

  static ESTAFET_DEVICE void score(const SampleTask& task, Ranking ranking, int token, Global<SampleScore> result,
                                   int size) {
    const float peak = ranking.logit(token_of(ranking.find_best()));
    const uint64_t total = Ranking::sum_parts(0, size, [&](int other) {
      const float logit = ranking.logit(other);
      return logit > kMinusInfinity ? to_whole(relative_weight(logit, peak, 1)) : 0;
    });
    const RankKey own = ranking.key(token);
    const uint64_t ahead = Ranking::sum_parts(0, size, [&](int other) { return uint64_t{ranking.key(other) > own}; });
    if (thread_index() == 0) result[0] = {total, peak, ranking.logit(token), static_cast<int64_t>(ahead)};
    if (task.top_count > 0) ranking.gather(ranking.key_at(task.top_count), task.top);
  }
};

}  // namespace estafet::cuda
