#pragma once

#include <functional>
#include <utility>

#include "engine/drafting/drafter.h"

namespace estafet {

// Drafts with a head of the served model. A sequence for whose guesses the cache has no room gets no draft.
class HeadDrafter final : public Drafter {
 public:
  // `head` must outlive the drafter.
  HeadDrafter(DraftHead& head, std::function<Time()> now) : head_(head), now_(std::move(now)) {}

  std::vector<Draft> propose(std::span<const DraftRequest> requests) override;

 private:
  DraftHead& head_;
  std::function<Time()> now_;
};

}  // namespace estafet
