#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "base/types.h"

namespace estafet {

// In push mode either leg may come after the other has given up. This remembers that, so the late one need not wait.
class EndedLeases {
 public:
  enum class Cause : uint8_t { kReaderLeft, kHolderLeft };

  void remember(const std::string& lease, Cause cause, Time now) {
    while (!order_.empty() && (order_.size() >= kMaxEntries || order_.front().first + kMemory < now)) {
      const auto oldest = entries_.find(order_.front().second);
      if (oldest != entries_.end() && oldest->second.since == order_.front().first) entries_.erase(oldest);
      order_.pop_front();
    }
    entries_[lease] = {.cause = cause, .since = now};
    order_.emplace_back(now, lease);
  }

  // Each ending is told once, so a name can be used again.
  std::optional<Cause> take(const std::string& lease, Time now) {
    const auto entry = entries_.extract(lease);
    if (!entry || entry.mapped().since + kMemory < now) return std::nullopt;
    return entry.mapped().cause;
  }

 private:
  static constexpr size_t kMaxEntries = 16384;
  static constexpr Duration kMemory = std::chrono::minutes(10);

  struct Entry {
    Cause cause = Cause::kReaderLeft;
    Time since;
  };

  std::map<std::string, Entry> entries_;
  std::deque<std::pair<Time, std::string>> order_;
};

}  // namespace estafet
