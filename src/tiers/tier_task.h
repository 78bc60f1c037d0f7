#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "base/types.h"

namespace estafet {

// Each kind has its own threads and queue, so a disk never holds up a copy, nor a store a load.
enum class TierTaskKind : uint8_t {
  kIntoPages,
  kOutOfPages,  // these finish in the order of posting
  kRead,
  kWrite,
  kTick,  // finishes after kTierTaskTick
};

inline constexpr Duration kTierTaskTick = std::chrono::milliseconds(50);

// Work that the tiers leave to other threads. A disk's task can outlive the engine, so its `work` owns all that it
// uses.
struct TierTask {
  TierTaskKind kind = TierTaskKind::kTick;
  std::function<void()> work;    // without the engine's lock
  std::function<void()> finish;  // with it, even if `work` threw
};

// Runs a function with the engine locked.
using EngineLock = std::function<void(const std::function<void()>&)>;

class TierTaskRunner {
 public:
  virtual ~TierTaskRunner() = default;

  // Called with the engine locked.
  virtual void post(TierTask task) = 0;
  // Called without the lock. Stores get a moment to end; after that no task finishes or touches a page.
  virtual void close() = 0;

  // `finish` gets what `work` returns, or an empty value if it throws.
  template <typename Work, typename Finish>
  void run(TierTaskKind kind, Work work, Finish finish) {
    const auto result = std::make_shared<decltype(work())>();
    post({kind, [result, work = std::move(work)] { *result = work(); },
          [result, finish = std::move(finish)] { finish(std::move(*result)); }});
  }
};

std::unique_ptr<TierTaskRunner> start_tier_threads(int read_threads, int write_threads, EngineLock lock);

}  // namespace estafet
