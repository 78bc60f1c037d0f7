#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "engine/core/core.h"
#include "engine/steps/step_trace.h"
#include "net/transport.h"
#include "transfer/cell_access.h"

namespace estafet {

// An engine that others drive, wherever its ranks are: a StepDriver takes its steps and a thread pumps its transfers,
// or the simulator does both. The core is locked only to decide. Computing and copying happen outside the lock, so
// neither stalls the other.
class EngineBase : public Engine, protected TransportListener {
 public:
  RequestId submit(Request request, OutputSink sink) override;
  void stop_choice(RequestId id, int choice) override;
  void abort(RequestId id) override;
  void decline(const FetchRequest& fetch) override;
  void decline(const OfferRequest& offer) override;
  void reset_prefix_cache() override;
  EngineStatus status() const override;
  std::optional<Ticket> address() const override;

  virtual CellAccess& cells() = 0;

  // Nothing once the engine is stopping.
  std::optional<Step> take_step();
  // For the latest step. It waits for its masks, but not past `deadline`.
  StepMasks take_masks(const Step& step, Time deadline);
  // False once its requests have all gone. It takes the lock only if something has happened since the last call.
  bool is_wanted(const Step& step);
  void on_layer_computed(const Step& step, int layer);
  // Steps finish in the order in which they were taken.
  void finish_step(const Step& step, StepResult result, Time start, Time end);
  Time now() const { return core_.now(); }

  // One round of sending and receiving, which sleeps if there is nothing to do. False once the engine is stopping.
  bool pump();
  void on_report(const CourierReport& report);

  // Ends every request with an error.
  void fail_all(const std::string& reason);
  void stop();

 protected:
  // `layout` has every part with all its heads.
  EngineBase(CacheLayout layout, const EngineOptions& options, EngineObserver& observer,
             std::unique_ptr<Transport> transport, TimeSource now);

  // Called without the lock, whenever take_step() may have a new answer.
  virtual void on_possible_step() = 0;
  // Called with the lock. Every rank must have done it before it next writes to those pages.
  virtual void discard(bool staged, int pool, Range pages) = 0;
  // Called by pump(), for every rank's courier.
  virtual void give_order(CourierOrder order) = 0;
  // Called by pump(), for a courier that shares its transport. Returns how long that may sleep.
  virtual Duration move_parcels() { return std::chrono::hours(1); }

  Transport* transport() const { return transport_.get(); }
  void on_heard_from(LinkId link);

  void on_link_up(LinkId link) override;
  void on_message(LinkId link, std::string_view header, std::span<const std::byte> payload) override;
  void on_link_down(LinkId link, const std::string& reason) override;

 private:
  class Change;

  Exchange* exchange() { return core_.peers().exchange(); }
  void discard_or_fail(bool staged, int pool, Range pages);
  void empty_outbox();

  CacheLayout layout_;
  std::unique_ptr<Transport> transport_;
  std::optional<StepTrace> trace_;

  mutable std::mutex mutex_;
  std::unique_ptr<MaskMaker> mask_maker_;
  Core core_;
  std::atomic<bool> has_changed_ = false;
  Time last_tick_;
  bool stopping_ = false;
  std::exception_ptr discard_fault_;
  std::unique_ptr<TierTaskRunner> tier_runner_;  // null without tiers
};

}  // namespace estafet
