#pragma once

#include <array>
#include <map>

namespace estafet {

// Chooses the draft lengths that give the most tokens a second, from how often guesses were right and what earlier
// steps cost. It is told durations, and reads no clock.
//
// A `streak` is how many of a sequence's latest tokens the drafter guessed right, and `streams` is how many sequences
// decode in one step.
class DraftLengths {
 public:
  static constexpr int kLongest = 15;

  struct StepCost {
    int streams = 0;
    bool has_prompts = false;
    int verified = 0;  // draft tokens that the model ran
    int proposed = 0;  // those that the drafter then gave
    double model_seconds = 0;
    double drafter_seconds = 0;
  };

  // How many tokens to ask of the drafter. Some are asked for only to learn whether they would have been right.
  // `hoped_streak` counts the guesses that are still open, which is trusted only while drafts are not going to waste.
  int to_propose(int hoped_streak, int streams) const;
  // How many of a draft's tokens the model should run.
  int to_verify(int streak, int streams, int proposed) const;

  void observe_guess(int streak, bool right);
  void observe_step(const StepCost& step);

 private:
  // Of steps with about the same number of streams.
  struct Costs {
    double plain_seconds = 0;  // for each stream, with no drafts. The next two are multiples of it
    double verifying = 0;      // one token
    double proposing = 0;
    int steps_since_plain = 0;
  };

  size_t class_of_streak(int streak) const;
  int best_length(int streak, int most, double token_cost) const;
  const Costs* costs_at(int streams) const;

  // By the streak's bit width. They start high, so that a drafter is tried.
  std::array<double, 7> chances_{0.5, 0.65, 0.75, 0.85, 0.9, 0.95, 0.95};
  std::map<int, Costs> costs_;
  double debt_seconds_ = 0;  // spent on drafts that were not used
};

}  // namespace estafet
