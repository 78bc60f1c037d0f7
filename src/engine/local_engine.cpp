#include "engine/local_engine.h"

#include <atomic>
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
    steps_ = repeat_on_thread("estafet-steps", [this] { return run_steps(); }, on_failure);
    if (options.transfer) transfers_ = repeat_on_thread("estafet-kv", [this] { return pump(); }, on_failure);
  }

  ~ThreadedEngine() override { stop(); }

 private:
  void on_possible_step() override {
    may_step_ = 1;
    may_step_.notify_one();
  }

  bool run_steps() {
    may_step_.wait(0);
    may_step_ = 0;
    while (const std::optional<Step> step = take_step()) run(*step);
    return !is_stopping();
  }

  std::atomic<int> may_step_ = 0;  // an int is what the kernel can wait on
  std::jthread steps_;
  std::jthread transfers_;
};

}  // namespace

LocalEngine::LocalEngine(Model& model, const EngineOptions& options, EngineObserver& observer,
                         std::unique_ptr<Transport> transport, TimeSource now, Drafter* drafter)
    : LocalEngine(std::make_unique<Shard>(model, options.geometry, options.staging_geometry(), drafter), options,
                  observer, std::move(transport), std::move(now)) {}

LocalEngine::LocalEngine(std::unique_ptr<Shard> shard, const EngineOptions& options, EngineObserver& observer,
                         std::unique_ptr<Transport> transport, TimeSource now)
    : EngineBase(shard->layout(), options, observer, std::move(transport), std::move(now)), shard_(std::move(shard)) {
  if (options.transfer) courier_.emplace(*shard_, 0, *this->transport(), options.transfer->idle_link_duration);
}

void LocalEngine::run(const Step& step) {
  const Time start = now();
  std::vector<Time> layer_ends;
  std::vector<EntryResult> results = shard_->run(step, [&](int layer) {
    if (step.reports_layers) shard_->wait_for_device();
    layer_ends.push_back(now());
    return on_layer_computed(step, layer);
  });
  finish_step(step, std::move(results), start, now(), layer_ends);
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
