#pragma once

#include <limits>
#include <optional>

#include "engine/core/connector_listener.h"
#include "engine/engine.h"
#include "tiers/tiers.h"

namespace estafet {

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

}  // namespace estafet
