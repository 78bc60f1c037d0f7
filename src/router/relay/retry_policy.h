#pragma once

#include <optional>

#include "base/types.h"
#include "router/options.h"

namespace estafet::router {

// A decode leg's error status, and where else the request could go.
struct Refusal {
  int status = 0;
  bool stream_began = false;
  bool repeated = false;  // the same instance has failed this request before
  // Untried instances that could take the request are up: one for decode, one of any role.
  bool other_decode = false;
  bool other_server = false;
};

bool should_retry(const Refusal& refusal);

// How often, and for how long, one request may be tried again.
class RetryBudget {
 public:
  explicit RetryBudget(const Options& options)
      : max_retries_(options.max_retries),
        patience_(options.failover_timeout),
        instances_return_(options.instances_return) {}

  // False if the request should fail. `interrupted` says that an instance had begun work on it.
  bool spend_retry(bool interrupted);
  // The pause before looking for an instance again, or nothing if the request should fail. `refused` says that there
  // are instances, and that they have all just turned it down. If there are none, the time of a rolling restart
  // does not count.
  std::optional<Duration> next_wait(Time now, bool refused, bool replacing = false);
  void on_progress();

 private:
  int max_retries_;
  Duration patience_;
  bool instances_return_;
  int retries_ = 0;
  bool interrupted_ = false;
  std::optional<Time> waiting_since_;
};

}  // namespace estafet::router
