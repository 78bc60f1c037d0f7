#pragma once

#include <optional>
#include <vector>

#include "engine/core/step_planner.h"
#include "engine/engine.h"
#include "engine/options.h"

namespace estafet {

// Follows each request from its arrival to its end, and has the scheduler, the planner and the connectors do their
// parts. It is deterministic, with no thread, socket or tensor, and its caller serialises every call.
class Core final : private ConnectorListener {
 public:
  Core(const EngineOptions& options, const CacheLayout& layout, DiscardPages discard, MaskMaker& masks,
       EngineObserver& observer, TimeSource now, Endpoint endpoint);
  // Before the first request, exactly when the options have tiers.
  void open_tiers(TierHost host) { tiers_.open(options_.tiers.value(), std::move(host), pools_, journal_); }

  RequestId submit(Request request, OutputSink sink);
  void stop_choice(RequestId id, int choice);
  void abort(RequestId id);
  // Ends every request with an error, and refuses later ones.
  void fail_all(const std::string& reason);
  void reset_prefix_cache();

  // Steps finish in the order in which they were taken.
  std::optional<Step> take_step();
  bool is_wanted(const Step& step) const;
  void finish_step(const Step& step, std::vector<EntryResult> results, Duration duration);

  // Acts on what transfers and tiers have reported, and starts the loads that now fit. It follows every other change.
  // True if that, or pages let go since the last call, may have made a step possible.
  bool settle();

  StepPlanner& planner() { return planner_; }
  PeerConnector& peers() { return peers_; }
  const PeerConnector& peers() const { return peers_; }
  Time now() const { return now_(); }
  EngineStatus status() const;

 private:
  void check_room(const Request& request) const;
  void start_followers(Job& job);
  void on_admitted(const Admission& admission);
  void finish_entry(const StepEntry& entry, EntryResult result);
  void finish_choice(Job& job, Output output);
  void end_job(Job& job, std::optional<Error> error);
  void drop_sequence(const Job& job, SequenceId sequence);

  void on_job_failed(Job& job, Error error) override { end_job(job, std::move(error)); }
  void on_offer_unwanted(Job& job) override;
  void on_pages_taken(SequenceId sequence) override { peers_.on_pages_taken(sequence); }
  void on_foreign_arithmetic() override;

  EngineOptions options_;
  EngineObserver& observer_;
  TimeSource now_;
  PagePools pools_;
  BlockJournal journal_;
  Scheduler scheduler_;
  Jobs jobs_;
  TierConnector tiers_;
  PeerConnector peers_;
  StepPlanner planner_;
  CostMeter cost_meter_;
  int longest_sequence_;
  int unfinished_choices_ = 0;
  int last_held_pages_ = 0;
  bool told_of_foreign_arithmetic_ = false;
  std::string failure_;
};

}  // namespace estafet
