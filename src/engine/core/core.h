#pragma once

#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "engine/core/job.h"
#include "engine/drafting/speculator.h"
#include "engine/engine.h"
#include "engine/options.h"
#include "engine/steps/step.h"
#include "scheduler/scheduler.h"
#include "tiers/tiers.h"
#include "transfer/exchange.h"

namespace estafet {

using TimeSource = std::function<Time()>;

// Joins requests, the scheduler, the transfers and the tiers. It is deterministic, with no thread, socket or tensor,
// and its caller serialises every call. core.cpp follows requests through steps; core_transfers.cpp and core_tiers.cpp
// answer the other two.
class Core {
 public:
  Core(const EngineOptions& options, const CacheLayout& layout, DiscardPages discard, EngineObserver& observer,
       TimeSource now, Endpoint endpoint);
  // Before the first request, exactly when the options have tiers.
  void open_tiers(TierHost host);

  RequestId submit(Request request, OutputSink sink);
  void stop_choice(RequestId id, int choice);
  void abort(RequestId id);
  // Ends every request with an error, and refuses later ones.
  void fail_all(const std::string& reason);
  void reset_prefix_cache();

  // Steps finish in the order in which they were taken.
  std::optional<Step> take_step();
  bool is_wanted(const Step& step) const;
  // True if that gives a reader something to be sent.
  bool on_layer_computed(const Step& step, int layer);
  void finish_step(const Step& step, std::vector<EntryResult> results, Duration duration);

  // Null without a transfer config.
  Exchange* exchange() { return exchange_ ? &*exchange_ : nullptr; }
  // Acts on what transfers and tiers have reported, and starts the loads that now fit. It follows every other change.
  // True if that, or pages let go since the last call, may have made a step possible.
  bool settle();
  // For what only the passing of time brings about.
  void tick();

  Time now() const { return now_(); }
  EngineStatus status() const;
  std::optional<Ticket> address() const;

 private:
  void check_room(const Request& request) const;
  Job* find_job(SequenceId sequence);
  void start_followers(Job& job);
  void on_admitted(const Admission& admission);
  void accept_drafts(const Step& step, std::span<const EntryResult> results);
  void finish_entry(const StepEntry& entry, EntryResult result);
  void finish_choice(Job& job, Output output);
  void end_job(Job& job, std::optional<Error> error);
  void drop_sequence(SequenceId sequence);
  void forget_if_finished(const Job& job);

  bool settle_transfers();
  bool offer_prompt(const Job& job);
  bool start_fetch(const Job& job);
  SequenceSpec spec_with_load(const Job& job, int loadable) const;
  Ticket conclude_offer(const Job& job);
  void unschedule(SequenceId sequence);
  void handle(const FetchReady& event);
  void handle(const FetchRestarted& event);
  void handle(const FetchFailed& event);
  void handle(const FetchDone& event);
  void handle(const FinishedTransfer& event);
  void handle(const OfferUnwanted& event);
  void handle(const LeaseExpired& event);
  void handle(const ReleaseLost& event);
  void on_foreign_arithmetic();

  bool settle_tiers();
  void search_tiers(SequenceId sequence, int limit = std::numeric_limits<int>::max());
  void save_to_tiers(const Job& job, SequenceId sequence, bool last);
  void handle(SequenceId sequence, const TierFound& event);
  void handle(SequenceId sequence, const TierLoaded& event);
  void handle(SequenceId sequence, const TierLoadFailed& event);

  EngineOptions options_;
  EngineObserver& observer_;
  TimeSource now_;
  Endpoint endpoint_;
  PagePools pools_;
  BlockJournal journal_;
  std::optional<Tiers> tiers_;
  std::optional<Exchange> exchange_;
  Scheduler scheduler_;
  Speculator speculator_;
  int longest_sequence_;
  std::deque<std::vector<SharedPages>> staging_pins_;  // by step in flight
  std::map<RequestId, Job> jobs_;
  RequestId next_id_ = 1;
  int unfinished_choices_ = 0;
  int last_held_pages_ = 0;
  Time last_progress_;
  bool told_of_foreign_arithmetic_ = false;
  std::string failure_;
};

}  // namespace estafet
