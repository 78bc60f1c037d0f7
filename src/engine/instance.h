#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/core.h"
#include "engine/step_trace.h"
#include "net/transport.h"

namespace estafet {

// An engine that others drive: one thread runs its steps and another its transfers, or the simulator does both.
// The core is locked only to decide. Computing and copying happen outside the lock, so neither stalls the other.
class Instance : public Engine, private TransportListener {
 public:
  Instance(Model& model, const EngineOptions& options, EngineObserver& observer, std::unique_ptr<Transport> transport,
           TimeSource now);

  RequestId submit(Request request, OutputSink sink) override;
  void stop_choice(RequestId id, int choice) override;
  void abort(RequestId id) override;
  void decline(const FetchRequest& fetch) override;
  void decline(const OfferRequest& offer) override;
  void reset_prefix_cache() override;
  EngineStatus status() const override;
  std::optional<Ticket> address() const override;

  std::optional<Step> take_step();
  // Nothing once the instance is stopping.
  std::optional<Step> wait_for_step();
  // Steps run in the order in which they were taken.
  void run(const Step& step);

  // One round of sending and receiving, which sleeps if there is nothing to do. False once the instance is stopping.
  bool pump();

  // Ends every request with an error.
  void fail_all(const std::string& reason);
  void stop();

 private:
  class Change;

  bool on_layer_computed(const Step& step, int layer);
  void send_commands();
  bool send_parcel();
  void store(IncomingParcel parcel, const std::byte* payload);

  void on_link_up(LinkId link) override;
  void on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) override;
  void on_link_down(LinkId link, const std::string& reason) override;

  Model& model_;
  CacheMemory& cache_;
  std::unique_ptr<Transport> transport_;
  std::optional<StepTrace> trace_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Core core_;
  const StagingPool* staging_ = nullptr;  // its layout and memory need no lock
  Time last_tick_;
  bool stopping_ = false;
};

}  // namespace estafet
