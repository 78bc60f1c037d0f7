#include "base/step_costs.h"

#include <gtest/gtest.h>

#include <random>

namespace estafet {
namespace {

// Steps of all kinds, whose times are off by up to a fifth. One in a hundred is paused for a second.
void run_steps(const StepCosts& truth, int count, CostMeter& meter) {
  std::mt19937 random(count);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
  for (int step = 0; step < count; ++step) {
    StepShape shape;
    const int position = up_to(4000);
    for (int stream = up_to(step % 3 == 0 ? 2 : 40); stream >= 0; --stream) shape.add_chunk(position, position + 1);
    if (const int begin = up_to(8000); step % 4 == 0) shape.add_chunk(begin, begin + 2 + up_to(510));
    meter.observe(shape, truth.of(shape) * (0.8 + up_to(40) / 100.0) + (step % 100 == 0 ? 1 : 0));
  }
}

void expect_near(const StepCosts& measured, const StepCosts& truth) {
  for (const StepShape& shape : {StepShape{1, 100}, StepShape{32, 64000}, StepShape{0, 0, PromptWork::between(0, 512)},
                                 StepShape{0, 0, PromptWork::between(6000, 6512)}}) {
    EXPECT_NEAR(measured.of(shape) / truth.of(shape), 1, 0.3) << shape.streams << " " << shape.prompts.attended;
  }
}

TEST(CostMeter, LearnsACpuAndAGpuFromNoisySteps) {
  for (const StepCosts& truth : {kTypicalCpuCosts, kTypicalGpuCosts, StepCosts{1e-4, 3e-5, 1e-8, 5e-6, 4e-9}}) {
    CostMeter meter;
    EXPECT_FALSE(meter.costs());
    run_steps(truth, 400, meter);
    expect_near(meter.costs().value(), truth);
  }
}

TEST(CostMeter, FollowsAMachineThatSlowsDown) {
  const StepCosts& fast = kTypicalGpuCosts;
  const StepCosts slow{3 * fast.step, 3 * fast.stream, 3 * fast.context_token, 3 * fast.prompt_token,
                       3 * fast.attended_token};
  CostMeter meter;
  run_steps(fast, 2000, meter);
  run_steps(slow, 400, meter);
  expect_near(meter.costs().value(), slow);
}

}  // namespace
}  // namespace estafet
