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
  // Adds the drafted tokens to the entries, and shortens the drafts that they ask for.
  void complete(Step& step) const;

  void observe(const Step& step, std::span<const EntryResult> results, Duration duration);
  // For the sequence's next step.
  void keep(SequenceId sequence, std::span<const TokenId> draft);
  void forget(SequenceId sequence) { guesses_.erase(sequence); }

 private:
  struct Guess {
    std::vector<TokenId> draft;
    int streak = 0;
  };

  void compare(Guess& guess, std::span<const Sample> samples);

  std::optional<int> fixed_length_;
  DraftLengths lengths_;
  std::unordered_map<SequenceId, Guess> guesses_;
};

}  // namespace estafet
