#include "engine/drafting/speculator.h"

#include <algorithm>

namespace estafet {
namespace {

int count_streams(const Step& step) {
  return static_cast<int>(std::ranges::count_if(
      step.entries, [](const StepEntry& entry) { return entry.chunk.size() == entry.drafted + 1; }));
}

}  // namespace

int Speculator::length_to_verify(SequenceId sequence, int streams) const {
  const auto found = guesses_.find(sequence);
  if (found == guesses_.end()) return 0;
  const int proposed = count_of(found->second.draft);
  return fixed_length_ ? proposed : lengths_.to_verify(found->second.streak, streams, proposed);
}

void Speculator::complete(Step& step) const {
  const int streams = std::max(count_streams(step), 1);
  for (StepEntry& entry : step.entries) {
    int streak_at_best = 0;
    if (const auto found = guesses_.find(entry.sequence); found != guesses_.end()) {
      const auto& [draft, streak] = found->second;
      entry.pending.insert(entry.pending.end(), draft.begin(), draft.begin() + entry.drafted);
      streak_at_best = streak + std::min(entry.drafted + 1, count_of(draft));
    }
    int& wanted = entry.next_draft.tokens;
    if (wanted > 0) {
      wanted = std::min(wanted, fixed_length_ ? *fixed_length_ : lengths_.to_propose(streak_at_best, streams));
    }
  }
}

void Speculator::observe(const Step& step, std::span<const EntryResult> results, Duration duration) {
  const int streams = count_streams(step);
  DraftLengths::StepCost cost{.streams = streams, .has_prompts = streams < count_of(step.entries)};
  for (size_t index = 0; index < results.size(); ++index) {
    const StepEntry& entry = step.entries[index];
    if (const auto found = guesses_.find(entry.sequence); found != guesses_.end()) {
      compare(found->second, results[index].samples);
    }
    cost.verified += entry.drafted;
    cost.proposed += count_of(results[index].draft.tokens);
    cost.drafter_seconds += to_seconds(results[index].draft.time);
  }
  cost.model_seconds = to_seconds(duration) - cost.drafter_seconds;
  lengths_.observe_step(cost);
}

void Speculator::keep(SequenceId sequence, std::span<const TokenId> draft) {
  if (draft.empty()) {
    forget(sequence);
  } else {
    guesses_[sequence].draft.assign(draft.begin(), draft.end());
  }
}

// A guess that was not verified can still be compared with the token that came.
void Speculator::compare(Guess& guess, std::span<const Sample> samples) {
  for (size_t index = 0; index < std::min(samples.size(), guess.draft.size()); ++index) {
    const bool right = samples[index].token == guess.draft[index];
    lengths_.observe_guess(guess.streak, right);
    guess.streak = right ? guess.streak + 1 : 0;
  }
}

}  // namespace estafet
