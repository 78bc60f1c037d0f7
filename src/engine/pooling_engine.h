#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engine/engine.h"
#include "engine/observer.h"
#include "model/pooling/pooling_model.h"

namespace estafet {

struct PoolingRequest {
  std::vector<PoolingInput> inputs;  // at least one, and each within the model's limits
  int priority = 0;                  // lower runs first
};

struct PoolingResult {
  std::vector<float> values;  // a vector for each input, one after another
  std::string failure;        // why there are none, or empty
  Duration queued{};          // from arrival to its first step
  Duration computing{};       // from then to the end of its last
};

// Called once, with the engine locked: it must be quick and must not call the engine.
using PoolingSink = std::function<void(PoolingResult)>;

// Packs the inputs of all requests into the steps of a model that gives vectors. It generates nothing, and keeps no KV.
class PoolingEngine final : public Engine {
 public:
  // The model and the observer must outlive it. `max_waiting` counts requests.
  PoolingEngine(PoolingModel& model, const PoolingLimits& limits, int max_waiting, EngineObserver& observer);
  ~PoolingEngine() override;

  // Throws kOverloaded when the queue is full.
  RequestId submit_inputs(PoolingRequest request, PoolingSink sink);
  void abort(RequestId id) override;
  EngineStatus status() const override;

  RequestId submit(Request request, OutputSink sink) override;
  void stop_choice(RequestId /*id*/, int /*choice*/) override {}
  void decline(const FetchRequest& /*fetch*/) override {}
  void decline(const OfferRequest& /*offer*/) override {}
  void reset_prefix_cache() override {}
  std::optional<Ticket> address() const override { return std::nullopt; }

 private:
  struct Task {
    RequestId id = 0;
    PoolingRequest request;
    PoolingSink sink;
    Time arrival;
    int started = 0;  // of its inputs
    int64_t waiting_tokens = 0;
    PoolingResult result;
    std::atomic<bool> aborted = false;
  };

  // The inputs of one step, and the request of each.
  struct Packing {
    std::vector<const PoolingInput*> inputs;
    std::vector<std::shared_ptr<Task>> owners;
    int tokens = 0;
  };

  bool run_step();
  Packing pack_step();
  void report(const Packing& packing, std::span<const float> values);
  void fail_all(const std::string& reason);

  PoolingModel& model_;
  PoolingLimits limits_;
  int max_waiting_;
  EngineObserver& observer_;

  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::map<RequestId, std::shared_ptr<Task>> tasks_;
  RequestId next_id_ = 1;
  int64_t steps_ = 0;
  int running_ = 0;
  std::string failure_;
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

}  // namespace estafet
