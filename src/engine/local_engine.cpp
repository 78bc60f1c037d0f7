#include "engine/local_engine.h"

#include <atomic>
#include <thread>
#include <utility>

#include "base/log.h"
#include "engine/engine_thread.h"
#include "engine/instance.h"

namespace estafet {
namespace {

class ThreadedEngine final : public Instance {
 public:
  ThreadedEngine(Model& model, const EngineOptions& options, EngineObserver& observer,
                 std::unique_ptr<Transport> transport, Drafter* drafter)
      : Instance(model, options, observer, std::move(transport), &Clock::now, drafter) {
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

std::unique_ptr<Engine> start_engine(Model& model, const EngineOptions& options, EngineObserver& observer,
                                     std::unique_ptr<Transport> transport, Drafter* drafter) {
  return std::make_unique<ThreadedEngine>(model, options, observer, std::move(transport), drafter);
}

}  // namespace estafet
