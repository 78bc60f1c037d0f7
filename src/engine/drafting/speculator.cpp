#include "engine/drafting/speculator.h"

#include <algorithm>
#include <utility>

namespace estafet {
namespace {

// What a grammar foresees counts as a guess after so many right ones.
constexpr int kForeseenStreak = 8;

int count_streams(const Step& step) {
  return static_cast<int>(std::ranges::count_if(
      step.entries, [](const StepEntry& entry) { return entry.chunk.size() == entry.drafted + 1; }));
}

}  // namespace

int Speculator::length_to_verify(SequenceId sequence, int streams) const {
  const auto found = guesses_.find(sequence);
  if (found == guesses_.end()) return 0;
  const auto& [draft, foreseen, streak] = found->second;
  if (fixed_length_) return count_of(draft);
  return std::max(lengths_.to_verify(streak, streams, count_of(draft)),
                  length_foreseen(streams, std::min(foreseen, count_of(draft))));
}

// One token is enough to learn whether drafts would be right.
int Speculator::length_to_mask() const { return fixed_length_.value_or(drafts_pay() ? DraftLengths::kLongest : 1); }

int Speculator::length_foreseen(int streams, int foreseen) const {
  return lengths_.to_verify(kForeseenStreak, streams, foreseen);
}

void Speculator::complete(Step& step) const {
  const int streams = std::max(count_streams(step), 1);
  for (StepEntry& entry : step.entries) {
    int streak_at_best = 0;
    if (const auto found = guesses_.find(entry.sequence); found != guesses_.end()) {
      const auto& [draft, foreseen, streak] = found->second;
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
  streams_ = std::max(streams, 1);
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

void Speculator::keep(SequenceId sequence, std::span<const TokenId> draft, int foreseen) {
  if (draft.empty()) {
    forget(sequence);
  } else {
    Guess& guess = guesses_[sequence];
    guess.draft.assign(draft.begin(), draft.end());
    guess.foreseen = foreseen;
  }
}

// A guess that was not verified can still be compared with the token that came.
void Speculator::compare(Guess& guess, std::span<const Sample> samples) {
  for (size_t index = 0; index < std::min(samples.size(), guess.draft.size()); ++index) {
    const bool right = samples[index].token == guess.draft[index];
    const bool foreseen = std::cmp_less(index, guess.foreseen);
    lengths_.observe_guess(foreseen ? kForeseenStreak : guess.streak, right);
    guess.streak = right ? guess.streak + (foreseen ? 0 : 1) : 0;
  }
}

}  // namespace estafet
