#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/endpoint.h"
#include "base/step_costs.h"
#include "engine/request.h"
#include "tiers/statistics.h"

namespace estafet {

struct EngineStatus {
  int running = 0;
  int waiting = 0;
  int held_pages = 0;   // by a request, a step, a lease or a transfer; cached pages that nothing references are free
  int total_pages = 0;  // that the largest pool could have
  int held_host_pages = 0;
  // The shares of the cache and of the staging pool that held pages take, from 0 to 1.
  double usage = 0;
  double host_usage = 0;
  double kept = 0;  // the share of the cache that only the prefix cache has
  int leases = 0;
  std::set<std::string> running_adapters;  // by name
  std::set<std::string> waiting_adapters;
  std::optional<TierStatistics> tiers;  // of one rank
  std::optional<StepCosts> costs;       // of one rank
  // No request is left, and no prompt waits to be collected.
  bool drained = true;
  // Why the engine can no longer serve, or empty.
  std::string failure;
};

// What a front end sees of an engine. Any thread may call it, and no call waits for a step.
class Engine {
 public:
  virtual ~Engine() = default;

  // Throws kOverloaded when the queue is full. A request that is refused is not declined for the caller.
  virtual RequestId submit(Request request, OutputSink sink) = 0;
  // Ends one choice as finished, as at a stop string. Its last output has kStop and no token.
  virtual void stop_choice(RequestId id, int choice) = 0;
  // The sink is not called once this returns. An id that has ended is ignored.
  virtual void abort(RequestId id) = 0;

  // A request that names a transfer will not run here: frees what the peer holds for it, or is waiting for.
  virtual void decline(const FetchRequest& fetch) = 0;
  virtual void decline(const OfferRequest& offer) = 0;

  virtual void reset_prefix_cache() = 0;
  virtual EngineStatus status() const = 0;
  // One for each data-parallel rank. status() is their sum.
  virtual std::vector<EngineStatus> rank_statuses() const { return {status()}; }
  // This instance as a holder of KV, with no lease. Empty if it has no transfer config.
  virtual std::optional<Ticket> address() const = 0;
};

}  // namespace estafet
