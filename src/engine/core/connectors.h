#pragma once

#include <functional>
#include <limits>
#include <optional>

#include "engine/core/job.h"
#include "engine/engine.h"
#include "tiers/tiers.h"
#include "transfer/exchange.h"

namespace estafet {

using TimeSource = std::function<Time()>;

// A connector moves KV between an engine's sequences and the tiers or its peers. Through this it tells the Core of
// events that the rest of the engine must act on.
class ConnectorListener {
 public:
  virtual ~ConnectorListener() = default;

  virtual void on_job_failed(Job& job, Error error) = 0;
  // Nobody will collect the prompt, so it need not run.
  virtual void on_offer_unwanted(Job& job) = 0;
  virtual void on_pages_taken(SequenceId sequence) = 0;
  virtual void on_foreign_arithmetic() = 0;
};

// Loads sequences from the tiers, and saves them there. Without tiers it does nothing.
class TierConnector {
 public:
  TierConnector(Scheduler& scheduler, Jobs& jobs, ConnectorListener& listener, const TimeSource& now)
      : scheduler_(scheduler), jobs_(jobs), listener_(listener), now_(now) {}
  void open(const TierOptions& options, TierHost host, PagePools& pools, BlockJournal& journal);

  // For a sequence that waits. It holds no page meanwhile, and others go ahead.
  void search(SequenceId sequence, int limit = std::numeric_limits<int>::max());
  // False if the admission's load is not from the tiers.
  bool start_load(const Admission& admission);
  void save(const Job& job, SequenceId sequence, bool last);
  void forget(SequenceId sequence);
  void on_foreign_arithmetic();

  // Acts on what the tiers have reported. False if that was nothing.
  bool settle();
  void add_to(EngineStatus& status) const;

 private:
  void handle(SequenceId sequence, const TierFound& event);
  void handle(SequenceId sequence, const TierLoaded& event);
  void handle(SequenceId sequence, const TierLoadFailed& event);

  Scheduler& scheduler_;
  Jobs& jobs_;
  ConnectorListener& listener_;
  const TimeSource& now_;
  std::optional<Tiers> tiers_;
};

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
