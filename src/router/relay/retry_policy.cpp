#include "router/relay/retry_policy.h"

#include <algorithm>
#include <chrono>

namespace estafet::router {

bool should_retry(int status, bool stream_began, bool other_decode) {
  if (status == 503) return true;
  const bool fault_of_instance = status == 429 || status >= 500;
  // A request that one instance accepted can only be refused by another for that one's own limits.
  if (stream_began) return fault_of_instance || other_decode;
  return fault_of_instance && other_decode;
}

bool RetryBudget::spend_retry(bool interrupted) {
  if (interrupted) {
    interrupted_ = true;
    waiting_since_.reset();
  }
  return ++retries_ <= max_retries_;
}

std::optional<Duration> RetryBudget::next_wait(Time now, bool refused) {
  // A request that nobody has begun waits only for the health checks to catch up.
  constexpr Duration kGrace = std::chrono::seconds(2);
  constexpr Duration kPause = std::chrono::milliseconds(50);
  constexpr int kMostDoublings = 6;
  if (!waiting_since_) waiting_since_ = now;
  const Duration left = *waiting_since_ + (interrupted_ ? patience_ : std::min(patience_, kGrace)) - now;
  if (left <= Duration::zero()) return std::nullopt;
  return std::min(left, refused ? kPause * (1 << std::min(retries_, kMostDoublings)) : kPause);
}

void RetryBudget::on_progress() {
  retries_ = 0;
  waiting_since_.reset();
}

}  // namespace estafet::router
