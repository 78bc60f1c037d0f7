#include "engine/local_engine.h"

#include <thread>
#include <utility>

#include "base/log.h"
#include "engine/engine_thread.h"

namespace estafet {
namespace {

class ThreadedEngine final : public LocalEngine {
 public:
  ThreadedEngine(Model& model, const EngineOptions& options, EngineObserver& observer,
                 std::unique_ptr<Transport> transport, Drafter* drafter)
      : LocalEngine(model, options, observer, std::move(transport), &Clock::now, drafter) {
    const auto on_failure = [this](const std::string& reason) {
      log_error("the engine has failed: {}", reason);
      fail_all(reason);
    };
    steps_.start(driver(), on_failure);
    if (options.transfer) transfers_ = repeat_on_thread("estafet-kv", [this] { return pump(); }, on_failure);
  }

  ~ThreadedEngine() override {
    stop();
    steps_.stop();
  }

 private:
  void on_possible_step() override { steps_.wake(); }

  DriverThread steps_;
  std::jthread transfers_;
};

}  // namespace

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

LocalEngine::LocalEngine(Model& model, const EngineOptions& options, EngineObserver& observer,
                         std::unique_ptr<Transport> transport, TimeSource now, Drafter* drafter)
    : LocalEngine(std::make_unique<Shard>(model, options.geometry, options.staging_geometry(), drafter), options,
                  observer, std::move(transport), std::move(now)) {}

LocalEngine::LocalEngine(std::unique_ptr<Shard> shard, const EngineOptions& options, EngineObserver& observer,
                         std::unique_ptr<Transport> transport, TimeSource now)
    : EngineBase(shard->layout(), options, observer, std::move(transport), std::move(now)),
      shard_(std::move(shard)),
      // A device that steps overlap on has been given the whole step before anything could end it.
      executor_(*this, *shard_, /*abandons=*/!options.overlap),
      driver_({this}, executor_, options.scheduler()) {
  if (options.transfer) courier_.emplace(*shard_, 0, *this->transport(), options.transfer->idle_link_duration);
}

void LocalEngine::give_order(CourierOrder order) { courier_->obey(std::move(order), now()); }

Duration LocalEngine::move_parcels() {
  const Duration sleep = courier_->work(now());
  pass_reports_on();
  return sleep;
}

void LocalEngine::pass_reports_on() {
  for (const CourierReport& report : courier_->take_reports()) on_report(report);
}

void LocalEngine::on_link_up(LinkId link) {
  courier_->on_link_up(link);
  EngineBase::on_link_up(link);
}

void LocalEngine::on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) {
  if (courier_->on_message(link, header, payload, now())) {
    on_heard_from(link);
    pass_reports_on();
  } else {
    EngineBase::on_message(link, header, payload);
  }
}

void LocalEngine::on_link_down(LinkId link, const std::string& reason) {
  EngineBase::on_link_down(link, reason);
  courier_->on_link_down(link, reason);
}

std::unique_ptr<Engine> start_engine(Model& model, const EngineOptions& options, EngineObserver& observer,
                                     std::unique_ptr<Transport> transport, Drafter* drafter) {
  return std::make_unique<ThreadedEngine>(model, options, observer, std::move(transport), drafter);
}

}  // namespace estafet
