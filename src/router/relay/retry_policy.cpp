#include "router/relay/retry_policy.h"

#include <algorithm>
#include <chrono>

namespace estafet::router {

bool should_retry(const Refusal& refusal) {
  if (refusal.status == 503) return true;
  // An instance that has just broken is worth waiting for. One that stays up and fails again is not.
  if (refusal.status >= 500) return refusal.other_server || !refusal.repeated;
  // The request has been accepted once, so any refusal is for the instance's own limits.
  if (refusal.stream_began) return refusal.status == 429 || refusal.other_server;
  // A prefill instance is not asked: it would take decode's overload, and its limits are meant for prompts.
  return refusal.other_decode;
}

bool RetryBudget::spend_retry(bool interrupted) {
  if (interrupted) {
    interrupted_ = true;
    waiting_since_.reset();
  }
  return ++retries_ <= max_retries_;
}

std::optional<Duration> RetryBudget::next_wait(Time now, bool refused, bool replacing) {
  // A request that nobody has begun waits only for the health checks to catch up.
  constexpr Duration kGrace = std::chrono::seconds(2);
  constexpr Duration kPause = std::chrono::milliseconds(50);
  constexpr int kMostDoublings = 6;
  if (replacing && !refused) {
    waiting_since_.reset();
    return kPause;
  }
  if (!waiting_since_) waiting_since_ = now;
  const bool is_patient = interrupted_ || (instances_return_ && !refused);
  const Duration left = *waiting_since_ + (is_patient ? patience_ : std::min(patience_, kGrace)) - now;
  if (left <= Duration::zero()) return std::nullopt;
  return std::min(left, refused ? kPause * (1 << std::min(retries_, kMostDoublings)) : kPause);
}

void RetryBudget::on_progress() {
  retries_ = 0;
  waiting_since_.reset();
}

}  // namespace estafet::router
