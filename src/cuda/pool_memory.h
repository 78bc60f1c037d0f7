#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "cuda/command_queue.h"
#include "cuda/host_copier.h"
#include "cuda/page_slots.h"

namespace estafet::cuda {

struct PoolPage {
  int pool = 0;
  PageId page = kNoPage;

  auto operator<=>(const PoolPage&) const = default;
};

// The device's memory behind a cache layout. If that would give the pools more than their budget, they share the
// memory, and a page has a slot only from its first use until it is discarded. Only the thread of the steps moves pages
// to make room, so a page that another thread finds no slot for waits in the host's memory for the next step.
class PoolMemory {
 public:
  // Throws kTooLarge if the device has too little free.
  PoolMemory(const CacheLayout& layout, CommandQueue& queue, HostCopier& copier);

  Global<std::byte> memory() const { return memory_.as<std::byte>(); }
  bool is_shared() const { return slots_.has_value(); }
  // Of the part in a pool's slot 0.
  Global<std::byte> base_of(const Placement& placement) const;

  // As in CacheMemory, for any thread.
  void to_host(std::span<const CopyRun> runs, std::byte* host);
  void from_host(std::span<const CopyRun> runs, const std::byte* host);
  void zero(std::span<const ZeroRun> runs);
  // The same copies, with other memory of the device in place of the host's.
  void to_device(std::span<const CopyRun> runs, Global<std::byte> other);
  void from_device(std::span<const CopyRun> runs, Global<std::byte> other);
  void discard(int pool, Range pages);

  // The rest is for the thread of the steps.

  // Gives these pages slots, which may move others.
  void admit(std::vector<PoolPage> pages);
  // It rises whenever a page has moved.
  int64_t epoch() const { return epoch_; }
  // Replaces page numbers with slots. It leaves a negative number for a page that was not admitted.
  void to_slots(int pool, std::span<PageId> pages);
  // With the offsets of one side in memory(), and not in the layout. Their pages have been admitted.
  std::vector<CopyRun> located(std::span<const CopyRun> runs, int64_t CopyRun::* side);

 private:
  using ParkedCopy = std::function<void(const CopyRun& run, std::byte* page)>;

  // As located(), but gives pages slots. Runs of parked pages go to `on_parked`, with offsets within the page.
  std::vector<CopyRun> locate(std::span<const CopyRun> runs, int64_t CopyRun::* side, const ParkedCopy& on_parked);

  const CacheLayout& layout_;
  CommandQueue& queue_;
  HostCopier& copier_;
  Allocation memory_;
  int64_t epoch_ = 0;
  std::mutex copying_;  // no page moves while it is held
  std::mutex mutex_;    // for the next two; taken second
  std::optional<PageSlots> slots_;
  std::map<PoolPage, std::vector<std::byte>> parked_;
};

}  // namespace estafet::cuda
