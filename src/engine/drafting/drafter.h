#pragma once

#include <span>
#include <vector>

#include "engine/steps/step.h"

namespace estafet {

struct DraftRequest {
  const StepEntry* entry = nullptr;  // that has just run; its `next_draft` says how many tokens are wanted
  std::vector<TokenId> tokens;       // the sequence, with what the step has added
};

// Guesses how sequences go on. It runs without the engine's lock, on the rank that reports tokens, straight after
// each step: a head that needs the model's last hidden states finds them there.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // One draft a request, which may be short or empty. A guess affects only speed, and no call says that a sequence
  // has ended.
  virtual std::vector<Draft> propose(std::span<const DraftRequest> requests) = 0;
};

// Gives a finished step's results the drafts that its entries ask for.
void add_drafts(Drafter& drafter, const Step& step, std::span<EntryResult> results);

}  // namespace estafet
