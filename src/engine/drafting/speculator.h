#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/steps/step.h"
#include "scheduler/draft_lengths.h"

namespace estafet {

// The engine's side of speculation. It keeps each sequence's draft from one step to the next, and decides how much of
// it to verify and how much to ask for next.
class Speculator {
 public:
  // Without a fixed length, lengths follow what pays.
  explicit Speculator(std::optional<int> fixed_length) : fixed_length_(fixed_length) {}

  int length_to_verify(SequenceId sequence, int streams) const;
  // The longest draft that is worth its masks. A step like the last one may verify none of it.
  int length_to_mask() const;
  bool drafts_pay() const { return fixed_length_ || length_foreseen(streams_, DraftLengths::kLongest) > 0; }
  // Adds the drafted tokens to the entries, and shortens the drafts that they ask for.
  void complete(Step& step) const;

  void observe(const Step& step, std::span<const EntryResult> results, Duration duration);
  // For the sequence's next step. A grammar expects the first `foreseen` tokens, so they are likelier than the rest.
  void keep(SequenceId sequence, std::span<const TokenId> draft, int foreseen = 0);
  // Until the next keep() the sequence has no draft.
  void withhold(SequenceId sequence) { guesses_[sequence].draft.clear(); }
  void forget(SequenceId sequence) { guesses_.erase(sequence); }

 private:
  struct Guess {
    std::vector<TokenId> draft;
    int foreseen = 0;
    int streak = 0;
  };

  int length_foreseen(int streams, int foreseen) const;
  void compare(Guess& guess, std::span<const Sample> samples);

  std::optional<int> fixed_length_;
  DraftLengths lengths_;
  int streams_ = 1;  // of the last step
  std::unordered_map<SequenceId, Guess> guesses_;
};

}  // namespace estafet
