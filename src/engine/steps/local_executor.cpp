#include "engine/steps/local_executor.h"

#include <utility>

namespace estafet {

void LocalExecutor::launch(std::span<const Step> steps) {
  const Step& step = steps.front();
  layers_.emplace_back();
  shard_.launch(step, [&](int /*layer*/) {
    if (step.reports_layers) {
      layers_.back().events.push_back(shard_.record());
      if (layers_.size() == 1) report_layers(step, /*wait=*/false);
    }
    return !abandons_ || engine_.is_wanted(step);
  });
}

void LocalExecutor::sample(std::span<const Step> steps, std::vector<StepMasks> masks) {
  shard_.sample(steps.front(), masks.front());
}

std::optional<std::vector<StepResult>> LocalExecutor::collect(std::span<const Step> steps) {
  report_layers(steps.front(), /*wait=*/true);
  std::vector<StepResult> results;
  results.push_back({shard_.collect(steps.front()), std::move(layers_.front().ends)});
  layers_.pop_front();
  return results;
}

void LocalExecutor::report_layers(const Step& oldest, bool wait) {
  auto& [events, ends] = layers_.front();
  for (int layer = count_of(ends); layer < count_of(events); ++layer) {
    if (!wait && !events[layer]->done()) return;
    events[layer]->wait();
    ends.push_back(engine_.now());
    engine_.on_layer_computed(oldest, layer);
  }
}

}  // namespace estafet
