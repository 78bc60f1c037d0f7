#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/types.h"
#include "cache/page_pools.h"
#include "transfer/messages.h"
#include "transfer/planner.h"
#include "transfer/ticket.h"

namespace estafet {

// How much of a lease's KV has its final value.
struct Settled {
  int total = 0;
  int tokens = 0;  // reaches the total only with the last step, since a partial tile is written until then
  int layers = 0;  // of the last step, while it runs

  int rows_of(const Part& part) const { return settled_rows(part, part.layer < layers ? total : tokens, total); }
};

// KV that is on offer, from its request's arrival until it is released or expires.
struct Lease {
  std::string name;
  Handover handover = Handover::kPrompt;
  TokenHashes tokens;

  SharedPages pages;     // null while the sequence waits for its own
  bool on_host = false;  // the pages are the staging pool's
  int staged = 0;        // tokens, counted as the settled ones are
  Settled settled;

  std::optional<Time> expiry;  // set once the request has finished
};

// Only the reader that a grant is for knows this of it.
inline std::string grant_key(const std::string& incarnation, const std::string& lease) { return incarnation + lease; }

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
