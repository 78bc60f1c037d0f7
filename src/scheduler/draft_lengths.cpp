#include "scheduler/draft_lengths.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace estafet {
namespace {

// Every estimate is rough, so a draft must promise at least this speed-up.
constexpr double kLeastSpeedUp = 1.05;
// The share of time that may go to drafts which only test the drafter.
constexpr double kTestingShare = 0.01;
// After so many steps with drafts one runs without, to be measured.
constexpr int kMostStepsWithoutPlain = 32;
// Until measured, reading the weights is taken to cost as much as computing this many tokens.
constexpr double kAssumedTokensPerRead = 6;

// How far one observation moves an estimate.
constexpr double kChanceWeight = 0.04;
constexpr double kCostWeight = 0.25;
constexpr double kForgettingWeight = 0.005;

int class_of_streams(int streams) { return static_cast<int>(std::lround(8 * std::log(streams))); }

// A busy machine makes single steps very slow, so a sample counts only up to twice the estimate.
double follow_cost(double estimate, double sample) {
  return std::lerp(estimate, std::min(sample, 2 * estimate), kCostWeight);
}

}  // namespace

int DraftLengths::to_propose(int hoped_streak, int streams) const {
  const Costs* costs = costs_at(streams);
  const bool in_debt = debt_seconds_ > 0;
  const int least = in_debt ? 0 : 1;
  if (costs == nullptr) return least;
  return std::max(least, best_length(in_debt ? 0 : hoped_streak, kLongest, costs->verifying + costs->proposing));
}

int DraftLengths::to_verify(int streak, int streams, int proposed) const {
  const Costs* costs = costs_at(streams);
  if (costs == nullptr || costs->steps_since_plain >= kMostStepsWithoutPlain) return 0;
  return best_length(streak, proposed, costs->verifying);
}

void DraftLengths::observe_guess(int streak, bool right) {
  double& chance = chances_[class_of_streak(streak)];
  chance = std::lerp(chance, right ? 1.0 : 0.0, kChanceWeight);
}

void DraftLengths::observe_step(const StepCost& step) {
  constexpr double kLeastCost = 0.005;
  debt_seconds_ = std::max(debt_seconds_ - kTestingShare * step.model_seconds, 0.0);
  if (step.verified == 0) debt_seconds_ += step.drafter_seconds;
  if (step.has_prompts || step.streams == 0 || step.model_seconds <= 0) return;
  if (step.verified > 0 && costs_at(step.streams) == nullptr) return;

  const double streams = step.streams;
  const double assumed = streams / (streams + kAssumedTokensPerRead);
  const Costs first{.plain_seconds = step.model_seconds / streams, .verifying = assumed, .proposing = assumed / 4};
  Costs& costs = costs_.try_emplace(class_of_streams(step.streams), first).first->second;
  if (step.verified == 0) {
    costs.plain_seconds = follow_cost(costs.plain_seconds, step.model_seconds / streams);
    // Or one bad measurement could end drafting, and with it all further measurement.
    costs.verifying = std::lerp(costs.verifying, assumed, kForgettingWeight);
    costs.steps_since_plain = 0;
  } else {
    // Few tokens add little to a step, so its noise says more than they do.
    const double weight = kCostWeight * step.verified / (step.verified + 2 * streams);
    const double sample = std::clamp((step.model_seconds / costs.plain_seconds - streams) / step.verified, -0.5, 1.5);
    costs.verifying = std::max(std::lerp(costs.verifying, sample, weight), kLeastCost);
    ++costs.steps_since_plain;
  }
  if (step.proposed == 0) return;
  const double each = step.drafter_seconds / step.proposed / costs.plain_seconds;
  costs.proposing = std::max(follow_cost(costs.proposing, each), kLeastCost);
}

size_t DraftLengths::class_of_streak(int streak) const {
  return std::min<size_t>(std::bit_width(static_cast<unsigned>(streak)), chances_.size() - 1);
}

int DraftLengths::best_length(int streak, int most, double token_cost) const {
  int best = 0;
  double best_speed_up = kLeastSpeedUp;
  double all_right = 1;
  double tokens = 1;
  for (int length = 1; length <= most; ++length) {
    all_right *= chances_[class_of_streak(streak + length - 1)];
    tokens += all_right;
    if (const double speed_up = tokens / (1 + length * token_cost); speed_up > best_speed_up) {
      best = length;
      best_speed_up = speed_up;
    }
  }
  return best;
}

const DraftLengths::Costs* DraftLengths::costs_at(int streams) const {
  const auto found = costs_.find(class_of_streams(streams));
  return found == costs_.end() ? nullptr : &found->second;
}

}  // namespace estafet
