#pragma once

#include <utility>
#include <vector>

#include "engine/masks/mask_maker.h"
#include "engine/simulator/dice.h"

namespace estafet {

// Allows about half of the tokens, by a hash of the whole output. Token 1 is always among them, and sometimes alone.
struct HashingConstraint final : Constraint {
  TokenMask next_tokens(std::span<const TokenId> output) override {
    hash = 1;
    for (const TokenId token : output) hash = mix64(hash + token);
    return mask();
  }

  std::optional<TokenMask> suppose(TokenId token) override {
    hash = mix64(hash + token);
    return mask();
  }

  std::optional<TokenId> likely_token(const TokenMask& latest) override {
    return latest == TokenMask{2} ? std::optional(1) : std::nullopt;
  }

  TokenMask mask() const { return {(hash % 4 == 0 ? 0 : static_cast<uint32_t>(mix64(hash)) & 0xffffffU) | 2U}; }

  uint64_t hash = 1;
};

// Makes masks when told to, in any order. Some turn out slow, and some miss the step that waits for them.
class FakeMasks final : public MaskMaker {
 public:
  FakeMasks(DeliverMask deliver, Dice& dice) : deliver_(std::move(deliver)), dice_(dice) {}

  void order(MaskOrder order) override { waiting_.push_back(std::move(order)); }
  void wait(Time /*deadline*/) override { make(count_of(waiting_) - (!waiting_.empty() && dice_.one_in(3) ? 1 : 0)); }
  void close() override { waiting_.clear(); }

  void make(int most) {
    for (; most > 0 && !waiting_.empty(); --most) {
      std::swap(waiting_[dice_.between(0, count_of(waiting_) - 1)], waiting_.back());
      const MaskOrder next = std::move(waiting_.back());
      waiting_.pop_back();
      const std::shared_ptr<const MaskSource> source = next.source.lock();
      if (!source) continue;
      next.pace->slow = dice_.one_in(5);
      deliver_(next.sequence, make_masks(*source, [this] { return !dice_.one_in(20); }));
    }
  }

 private:
  DeliverMask deliver_;
  Dice& dice_;
  std::vector<MaskOrder> waiting_;
};

}  // namespace estafet
