#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "engine/masks/mask_maker.h"

namespace estafet {

// Each constrained sequence's next mask, from its order to its use. It is used with the engine locked.
//
// A token usually runs ahead of its mask, so that the mask is made beside the forward pass. If the mask is late, the
// token runs again once it is there.
class MaskTable {
 public:
  explicit MaskTable(MaskMaker& maker) : maker_(maker) {}

  // Orders the sequence's first mask, unless it is open already.
  void open(SequenceId sequence, MaskSource source, std::shared_ptr<MaskPace> pace);
  // These two ignore a sequence that is not open. on_token() orders the next mask.
  void on_token(SequenceId sequence, TokenId token);
  void deliver(SequenceId sequence, TokenMask mask);
  void forget(SequenceId sequence) { entries_.erase(sequence); }

  bool is_ready(SequenceId sequence) const;
  // Whether a step can hope for the mask by the end of its forward pass.
  bool is_likely_in_time(SequenceId sequence) const;
  // Nothing if it is late.
  std::optional<TokenMask> take(SequenceId sequence);

 private:
  struct Entry {
    std::shared_ptr<MaskSource> source;
    std::shared_ptr<MaskPace> pace;
    std::optional<TokenMask> mask;
    bool late = false;
  };

  MaskMaker& maker_;
  std::unordered_map<SequenceId, Entry> entries_;
};

}  // namespace estafet
