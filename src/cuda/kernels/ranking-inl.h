#pragma once

#include "cuda/kernels/common-inl.h"

// Searches over one row of logits by a whole block of kSampleThreads. They work on integers, so no result depends on
// the order of the threads.
namespace estafet::cuda {

// Orders tokens as the ranking does: a larger logit first, and then a lower id. No token's rank key is 0.
using RankKey = uint64_t;

// A float's bits order as an unsigned integer once a negative one's are all flipped, and a positive one's sign is set.
ESTAFET_DEVICE RankKey rank_key(float logit, int token) {
  const auto bits = std::bit_cast<uint32_t>(logit + 0.0F);  // -0 ties with 0
  return uint64_t{bits >> 31U != 0 ? ~bits : bits | 1U << 31U} << 32U | ~static_cast<uint32_t>(token);
}

ESTAFET_DEVICE int token_of(RankKey key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

struct Location {
  int index;
  uint64_t rest;  // of the target, past the weights before the index
};

class Ranking {
 public:
  ESTAFET_DEVICE Ranking(Global<const float> logits, int size) : logits_(logits), size_(size) {}

  // NaN reads as masked, and infinity as the largest finite value.
  ESTAFET_DEVICE float logit(int token) const {
    const float value = logits_[token];
    return value > kMinusInfinity ? lesser(value, float{kLargest}) : kMinusInfinity;
  }

  ESTAFET_DEVICE RankKey key(int token) const { return rank_key(logit(token), token); }

  // Calls use(key) for each of this thread's tokens.
  template <typename Use>
  ESTAFET_DEVICE void for_each(const Use& use) const {
    for (int first = thread_index(); first < size_; first += kBatch * kSampleThreads) {
      float values[kBatch];
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) values[i] = logit(lesser(first + i * kSampleThreads, size_ - 1));
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kSampleThreads < size_) use(rank_key(values[i], first + i * kSampleThreads));
      }
    }
  }

  // Also keeps each thread's best, for key_at.
  ESTAFET_DEVICE RankKey find_best() {
    own_best_ = 0;
    for_each([&](RankKey key) { own_best_ = greater(own_best_, key); });
    publish(largest_of_lanes<kWarpSize>(own_best_));
    RankKey best = 0;
    for (const uint64_t of_warp : shared().of_warps) best = greater(best, of_warp);
    return best;
  }

  // The key of the token that has `count` - 1 ahead of it, or one between that and the next token's.
  ESTAFET_DEVICE RankKey key_at(int count) const {
    const RankKey floor = floor_of(count);
    RankKey prefix = 0;
    uint64_t ahead = count - 1;
    for (int known_bits = 0; known_bits < 64; known_bits += kDigitBits) {
      const auto digit_of = [&](RankKey key) { return static_cast<int>(key << known_bits >> (64 - kDigitBits)); };
      sync_block();
      for (int digit = thread_index(); digit < kDigits; digit += kSampleThreads) shared().histogram[digit] = 0;
      sync_block();
      for_each([&](RankKey key) {
        const bool matches = known_bits == 0 || (key ^ prefix) >> (64 - known_bits) == 0;
        if (key >= floor && matches) atomic_add(shared().histogram[digit_of(key)], 1);
      });
      sync_block();
      const auto count_at = [](int index) { return uint64_t{shared().histogram[kDigits - 1 - index]}; };
      sum_parts(0, kDigits, count_at);
      const Location found = locate(kDigits, ahead, count_at);
      prefix |= static_cast<uint64_t>(kDigits - 1 - found.index) << (64 - kDigitBits) >> known_bits;
      ahead = found.rest;
      if (ahead + 1 == count_at(found.index)) break;
    }
    return greater(prefix, floor);
  }

  // The sum of weight(i) over a range. Each warp's part of it stays in shared memory.
  template <typename Weight>
  static ESTAFET_DEVICE uint64_t sum_parts(int begin, int end, const Weight& weight) {
    const int part = part_size(begin, end);
    const int own_end = lesser(end, begin + (warp_index() + 1) * part);
    uint64_t sum = 0;
    for (int first = begin + warp_index() * part + lane_index(); first < own_end; first += kBatch * kWarpSize) {
      ESTAFET_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const uint64_t value = weight(lesser(first + i * kWarpSize, own_end - 1));
        sum += first + i * kWarpSize < own_end ? value : 0;
      }
    }
    publish(sum_of_lanes<kWarpSize>(sum));
    sum = 0;
    for (const uint64_t of_warp : shared().of_warps) sum += of_warp;
    return sum;
  }

  // Where the running sum passes `target`. It follows sum_parts(0, size, weight), whose result exceeds the target.
  template <typename Weight>
  static ESTAFET_DEVICE Location locate(int size, uint64_t target, const Weight& weight) {
    for (int begin = 0, end = size;; sum_parts(begin, end, weight)) {
      const int part = part_size(begin, end);
      for (int warp = 0; warp < kWarps - 1 && shared().of_warps[warp] <= target; ++warp) {
        target -= shared().of_warps[warp];
        begin += part;
      }
      if (part <= 1) return {begin, target};
      end = lesser(end, begin + part);
    }
  }

  // Gives each token from `cutoff` on a place of its own in `top`.
  ESTAFET_DEVICE void gather(RankKey cutoff, Global<TokenValue> top) const {
    sync_block();
    if (thread_index() == 0) shared().histogram[0] = 0;
    sync_block();
    for_each([&](RankKey key) {
      if (key >= cutoff) top[atomic_add(shared().histogram[0], 1)] = {token_of(key), logit(token_of(key))};
    });
  }

 private:
  static constexpr float kLargest = std::numeric_limits<float>::max();
  static constexpr int kBatch = 8;  // loads in flight
  static constexpr int kWarps = kSampleThreads / kWarpSize;
  static constexpr int kDigitBits = 11;
  static constexpr int kDigits = 1 << kDigitBits;

  struct Shared {
    uint64_t of_warps[kWarps];
    uint32_t histogram[kDigits];
  };
  static_assert(sizeof(Shared) <= kSampleSharedBytes);

  static ESTAFET_DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
  static ESTAFET_DEVICE int part_size(int begin, int end) { return ceil_div(end - begin, int{kWarps}); }

  static ESTAFET_DEVICE void publish(uint64_t of_warp) {
    sync_block();
    if (lane_index() == 0) shared().of_warps[warp_index()] = of_warp;
    sync_block();
  }

  // A key that at least `count` tokens reach. It spares the histogram most of the vocabulary, whose atomics would
  // queue on a few digits. If each warp has so many threads whose best reaches a key, the block has enough.
  ESTAFET_DEVICE RankKey floor_of(int count) const {
    const int per_warp = ceil_div(count, int{kWarps});
    if (per_warp > kWarpSize) return 0;
    RankKey reached = 0;
    RankKey own = own_best_;
    for (int i = 0; i < per_warp; ++i) {
      reached = largest_of_lanes<kWarpSize>(own);
      if (own == reached) own = 0;
    }
    publish(reached);
    for (const uint64_t of_warp : shared().of_warps) reached = lesser(reached, of_warp);
    return reached;
  }

  Global<const float> logits_;
  int size_;
  RankKey own_best_ = 0;
};

}  // namespace estafet::cuda
