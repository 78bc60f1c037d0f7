#include "engine/local_engine.h"

#include <pthread.h>

#include <exception>
#include <thread>
#include <utility>

#include "base/log.h"
#include "engine/instance.h"

namespace estafet {
namespace {

class ThreadedEngine final : public Instance {
 public:
  ThreadedEngine(Model& model, const EngineOptions& options, EngineObserver& observer,
                 std::unique_ptr<Transport> transport)
      : Instance(model, options, observer, std::move(transport), &Clock::now) {
    steps_ = repeat("estafet-steps", [this] {
      const std::optional<Step> step = wait_for_step();
      if (step) run(*step);
      return step.has_value();
    });
    if (options.transfer) transfers_ = repeat("estafet-kv", [this] { return pump(); });
  }

  ~ThreadedEngine() override { stop(); }

 private:
  // A failure ends the requests with its reason, rather than the process with none.
  std::jthread repeat(const char* name, std::function<bool()> round) {
    return std::jthread([this, name, round = std::move(round)] {
      pthread_setname_np(pthread_self(), name);
      try {
        while (round()) {
        }
      } catch (const std::exception& error) {
        log_error("the engine has failed: {}", error.what());
        fail_all(error.what());
      }
    });
  }

  std::jthread steps_;
  std::jthread transfers_;
};

}  // namespace

std::unique_ptr<Engine> start_engine(Model& model, const EngineOptions& options, EngineObserver& observer,
                                     std::unique_ptr<Transport> transport) {
  return std::make_unique<ThreadedEngine>(model, options, observer, std::move(transport));
}

}  // namespace estafet
