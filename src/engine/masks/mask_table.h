#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/masks/mask_maker.h"

namespace estafet {

// Each constrained sequence's next masks, from their order to their use. It is used with the engine locked.
//
// A token usually runs ahead of its mask, so that the mask is made beside the forward pass. If the mask is late, the
// token runs again once it is there. A draft comes with its masks, so those are never late.
class MaskTable {
 public:
  explicit MaskTable(MaskMaker& maker) : maker_(maker) {}

  // Orders the sequence's first mask, unless it is open already.
  void open(SequenceId sequence, MaskSource source, std::shared_ptr<MaskPace> pace);
  bool is_open(SequenceId sequence) const { return entries_.contains(sequence); }
  // These three are for a sequence that is open. on_token() orders the next masks, as MaskSource describes.
  void on_accepted(SequenceId sequence, std::span<const TokenId> tokens);
  void on_token(SequenceId sequence, TokenId token, std::span<const TokenId> guesses, int longest_draft,
                Duration awaited_for);
  void deliver(SequenceId sequence, std::vector<TokenMask> masks);
  void forget(SequenceId sequence) { entries_.erase(sequence); }

  bool is_ready(SequenceId sequence) const;
  // Whether a step can hope for the mask by the end of its forward pass.
  bool is_likely_in_time(SequenceId sequence) const;
  // None if they are late.
  std::vector<TokenMask> take(SequenceId sequence);

 private:
  struct Entry {
    std::shared_ptr<MaskSource> source;
    std::shared_ptr<MaskPace> pace;
    std::vector<TokenMask> masks;
    bool late = false;
  };

  MaskMaker& maker_;
  std::unordered_map<SequenceId, Entry> entries_;
};

}  // namespace estafet
