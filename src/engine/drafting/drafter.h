#pragma once

#include <span>
#include <vector>

#include "engine/steps/step.h"
#include "model/draft_head.h"

namespace estafet {

struct DraftRequest {
  std::vector<TokenId> tokens;  // the sequence, with what the step has added
  DraftOrder order;
  SequenceSetup setup;
  DraftPages pages;
};

// Guesses how sequences go on. It runs on a rank that samples, without the engine's lock, as a step is collected.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // One draft a request, which may be short or empty. A guess affects only speed.
  virtual std::vector<Draft> propose(std::span<const DraftRequest> requests) = 0;
  // A sequence has ended, with these tokens and then the `last` ones. The call comes only as the next step is launched.
  virtual void on_ended(const SequenceSetup& /*setup*/, std::span<const TokenId> /*tokens*/,
                        std::span<const TokenId> /*last*/) {}
};

}  // namespace estafet
