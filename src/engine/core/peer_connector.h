#pragma once

#include <optional>

#include "engine/core/tier_connector.h"
#include "transfer/exchange.h"

namespace estafet {

// Fetches sequences' KV from other instances, and offers it to them. Without a transfer config it does nothing.
class PeerConnector {
 public:
  PeerConnector(const EngineOptions& options, Endpoint endpoint, Scheduler& scheduler, Jobs& jobs, TierConnector& tiers,
                ConnectorListener& listener, EngineObserver& observer, const TimeSource& now);

  // Null without a transfer config.
  Exchange* exchange() { return exchange_ ? &*exchange_ : nullptr; }
  std::optional<Ticket> address() const;

  // False if the peer has nothing that the request could use. Otherwise its lead is scheduled once the peer answers.
  bool start_fetch(const Job& job);
  // False if there is no point in running the prompt.
  bool offer_prompt(const Job& job);
  // As choice 0 finishes, while it still has its pages.
  Ticket conclude_offer(const Job& job);
  void withdraw_offer(const Job& job);

  void on_admitted(const Job& job, const Admission& admission, bool loads_from_tiers);
  // For a prompt that is on offer, as a chunk up to `end` is scheduled.
  std::optional<LeaseStaging> on_scheduled(SequenceId sequence, int end);
  // True if that gives a reader something to be sent.
  bool on_layer_computed(const Step& step, int layer);
  void on_computed(SequenceId sequence, int tokens);
  void on_step_finished() { last_progress_ = now_(); }
  void on_pages_taken(SequenceId sequence);
  void forget(SequenceId sequence);
  void on_foreign_arithmetic();

  // Gives back the pages of an earlier turn that is on offer, if there is one.
  bool evict_conversation() { return exchange_ && exchange_->holder.evict_conversation(); }
  bool is_fetching() const { return exchange_ && !exchange_->fetcher.idle(); }
  // Acts on what transfers have reported. False if that was nothing.
  bool settle();
  // For what only the passing of time brings about.
  void tick();
  void add_to(EngineStatus& status) const;

 private:
  SequenceSpec spec_with_load(const Job& job, int loadable) const;
  void unschedule(SequenceId sequence);
  void handle(const FetchReady& event);
  void handle(const FetchRestarted& event);
  void handle(const FetchFailed& event);
  void handle(const FetchDone& event);
  void handle(const FinishedTransfer& event);
  void handle(const OfferUnwanted& event);
  void handle(const LeaseExpired& event);
  void handle(const ReleaseLost& event);

  const EngineOptions& options_;
  Endpoint endpoint_;
  Scheduler& scheduler_;
  Jobs& jobs_;
  TierConnector& tiers_;
  ConnectorListener& listener_;
  EngineObserver& observer_;
  const TimeSource& now_;
  std::optional<Exchange> exchange_;
  Time last_progress_;
};

}  // namespace estafet
