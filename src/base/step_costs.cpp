#include "base/step_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace estafet {
namespace {

// The first steps fault pages in and load kernels. Each only sets the scale, which the next one replaces.
constexpr int kColdSteps = 3;
constexpr int kStepsUntilTrusted = 8;
// These are variances of logarithms. The costs share the machine's speed, and all but the first the speed of its
// arithmetic beside that of its memory.
constexpr double kSpeedVariance = 4;
constexpr double kArithmeticVariance = 2;
constexpr double kOwnVariance = 0.3;
constexpr double kStepVariance = 0.05;
constexpr double kDriftPerStep = 2e-5;

}  // namespace

void StepShape::add_chunk(int begin, int end) {
  if (end - begin > 1) {
    prompts = prompts + PromptWork::between(begin, end);
  } else {
    ++streams;
    context += begin;
  }
}

CostMeter::CostMeter() {
  const auto& [step, stream, context_token, prompt_token, attended_token] = kTypicalCpuCosts;
  costs_ = {step, stream, context_token, prompt_token, attended_token};
  for (int row = 0; row < kTerms; ++row) {
    for (int column = 0; column < kTerms; ++column) {
      covariance_[row][column] =
          kSpeedVariance + (row > 0 && column > 0 ? kArithmeticVariance : 0) + (row == column ? kOwnVariance : 0);
    }
  }
}

void CostMeter::observe(const StepShape& shape, double seconds) {
  if (seconds <= 0) return;
  Vector shares = {1, shape.streams, shape.context, shape.prompts.tokens, shape.prompts.attended};
  const double expected = std::inner_product(shares.begin(), shares.end(), costs_.begin(), 0.0);
  steps_ = std::min(steps_ + 1, kStepsUntilTrusted);
  if (steps_ <= kColdSteps) {
    for (double& cost : costs_) cost *= seconds / expected;
    return;
  }
  for (int term = 0; term < kTerms; ++term) shares[term] *= costs_[term] / expected;
  Vector gains;
  for (int term = 0; term < kTerms; ++term) {
    gains[term] = std::inner_product(shares.begin(), shares.end(), covariance_[term].begin(), 0.0);
  }
  const double surprise = std::log(seconds / expected);
  const double variance = std::inner_product(shares.begin(), shares.end(), gains.begin(), kStepVariance);
  // A step that is far out, as when the process was paused, counts for less.
  const double weight = 1 / std::max(variance, std::abs(surprise) * std::sqrt(variance) / 2);
  for (int row = 0; row < kTerms; ++row) {
    costs_[row] *= std::exp(gains[row] * surprise * weight);
    for (int column = 0; column < kTerms; ++column) {
      covariance_[row][column] += kDriftPerStep - gains[row] * gains[column] * weight;
    }
    if (covariance_[row][row] < kOwnVariance) covariance_[row][row] += kDriftPerStep;
  }
}

std::optional<StepCosts> CostMeter::costs() const {
  if (steps_ < kStepsUntilTrusted) return std::nullopt;
  return StepCosts{costs_[0], costs_[1], costs_[2], costs_[3], costs_[4]};
}

}  // namespace estafet
