#pragma once

#include <span>
#include <vector>

#include "engine/steps/step.h"

namespace estafet {

struct DraftRequest {
  std::vector<TokenId> tokens;  // the sequence, with what the step has added
  DraftOrder order;
  SequenceSetup setup;
};

// Guesses how sequences go on. It runs without the engine's lock, on the rank that reports tokens, as a step is
// collected.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // One draft a request, which may be short or empty. A guess affects only speed, and no call says that a sequence
  // has ended.
  virtual std::vector<Draft> propose(std::span<const DraftRequest> requests) = 0;
};

}  // namespace estafet
