#include "cuda/pool_memory.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/types.h"
#include "cache/copy_run.h"

namespace estafet::cuda {
namespace {

// A rank holds only its heads and layers of each page.
int64_t own_budget(const CacheLayout& layout) {
  double share = 0;
  for (const PoolLayout& pool : layout.pools) {
    share = std::max(share, static_cast<double>(pool.own_page_bytes) / static_cast<double>(pool.page_bytes));
  }
  return std::llround(std::ceil(share * static_cast<double>(layout.budget)));
}

CopyRun advanced(CopyRun run, int64_t pieces, int64_t bytes) {
  run.source += pieces * run.source_stride + bytes;
  run.destination += pieces * run.destination_stride + bytes;
  run.count -= pieces;
  run.bytes -= bytes;
  return run;
}

// Cuts a run at the ends of pages, and calls visit(page, part), where the part's offset counts within the page.
template <typename Visit>
void cut_at_pages(const CacheLayout& layout, CopyRun run, int64_t CopyRun::* side, const Visit& visit) {
  const int64_t stride = side == &CopyRun::source ? run.source_stride : run.destination_stride;
  while (run.count > 0 && run.bytes > 0) {
    int pool = count_of(layout.pools) - 1;
    while (layout.pools[pool].offset > run.*side) --pool;
    const int64_t page_bytes = layout.pools[pool].own_page_bytes;
    const int64_t offset = run.*side - layout.pools[pool].offset;
    CopyRun part = run;
    part.*side = offset % page_bytes;
    const int64_t room = page_bytes - part.*side;
    part.bytes = std::min(run.bytes, room);
    part.count = stride > 0 ? std::min(run.count, (room - part.bytes) / stride + 1) : 1;
    visit(PoolPage{pool, static_cast<PageId>(offset / page_bytes)}, part);
    if (run.count == 1 && part.bytes < run.bytes) {
      run = advanced(run, 0, part.bytes);
      continue;
    }
    CopyRun rest = advanced(run, 0, part.bytes);
    rest.count = 1;
    cut_at_pages(layout, rest, side, visit);
    run = advanced(run, part.count, 0);
  }
}

}  // namespace

PoolMemory::PoolMemory(const CacheLayout& layout, CommandQueue& queue, HostCopier& copier)
    : layout_(layout), queue_(queue), copier_(copier) {
  const int64_t shared_bytes = shared_pool_bytes(layout, own_budget(layout));
  const bool shares = keeps_pages_whole(layout.order) && shared_bytes < layout.bytes;
  const int64_t bytes = shares ? shared_bytes : layout.bytes;
  if (const int64_t free = queue.device()->memory().free; bytes > free) {
    fail(ErrorKind::kTooLarge,
         "the KV cache takes {} MiB, and only {} MiB of the GPU's memory is free: make it smaller", bytes >> 20U,
         free >> 20U);
  }
  memory_ = Allocation(queue.device(), MemoryKind::kDevice, bytes);
  if (shares) slots_.emplace(layout, bytes);
}

Global<std::byte> PoolMemory::base_of(const Placement& placement) const {
  return memory() + (placement.offset - (is_shared() ? layout_.pools[placement.pool].offset : 0));
}

void PoolMemory::to_host(std::span<const CopyRun> runs, std::byte* host) {
  const std::scoped_lock lock(copying_);
  const auto read = [&](const CopyRun& run, std::byte* page) { copy_runs({&run, 1}, page, host); };
  copier_.to_host(locate(runs, &CopyRun::source, read), memory(), host);
}

void PoolMemory::from_host(std::span<const CopyRun> runs, const std::byte* host) {
  const std::scoped_lock lock(copying_);
  const auto write = [&](const CopyRun& run, std::byte* page) { copy_runs({&run, 1}, host, page); };
  copier_.from_host(locate(runs, &CopyRun::destination, write), host, memory());
}

void PoolMemory::zero(std::span<const ZeroRun> runs) {
  const std::scoped_lock lock(copying_);
  std::vector<CopyRun> copies(runs.size());
  std::ranges::transform(runs, copies.begin(), [](const ZeroRun& run) {
    return CopyRun{0, run.offset, run.bytes, run.count, 0, run.stride};
  });
  const auto clear = [](const CopyRun& run, std::byte* page) {
    zero_runs(std::array{ZeroRun{run.destination, run.bytes, run.count, run.destination_stride}}, page);
  };
  copies = locate(copies, &CopyRun::destination, clear);
  std::vector<DeviceRun> zeros = device_runs(copies, memory(), memory());
  for (DeviceRun& run : zeros) run.source = {};
  copier_.within_device(zeros);
}

void PoolMemory::to_device(std::span<const CopyRun> runs, Global<std::byte> other) {
  const std::scoped_lock lock(copying_);
  const auto read = [&](const CopyRun& run, std::byte* page) { copier_.from_host({&run, 1}, page, other); };
  copier_.within_device(device_runs(locate(runs, &CopyRun::source, read), memory(), other));
}

void PoolMemory::from_device(std::span<const CopyRun> runs, Global<std::byte> other) {
  const std::scoped_lock lock(copying_);
  const auto write = [&](const CopyRun& run, std::byte* page) { copier_.to_host({&run, 1}, other, page); };
  copier_.within_device(device_runs(locate(runs, &CopyRun::destination, write), other, memory()));
}

void PoolMemory::discard(int pool, Range pages) {
  if (!is_shared()) return;
  const std::scoped_lock lock(mutex_);
  slots_->release(pool, pages);
  parked_.erase(parked_.lower_bound({pool, pages.begin}), parked_.lower_bound({pool, pages.end}));
}

void PoolMemory::admit(std::vector<PoolPage> pages) {
  if (!is_shared()) return;
  const auto is_settled = [&](const PoolPage& each) {
    return layout_.pools[each.pool].own_page_bytes == 0 ||
           (!parked_.contains(each) && slots_->take(each.pool, each.page) != PageSlots::kNoSlot);
  };
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(pages, is_settled);
    if (pages.empty() && parked_.empty()) return;
  }
  const std::scoped_lock no_copies(copying_);
  const std::scoped_lock lock(mutex_);
  for (const auto& [page, bytes] : parked_) pages.push_back(page);
  std::ranges::sort(pages);
  pages.erase(std::ranges::unique(pages).begin(), pages.end());
  PageCounts wanted(layout_.pools.size());
  for (const auto& [pool, page] : pages) wanted[pool] += slots_->find(pool, page) == PageSlots::kNoSlot ? 1 : 0;
  if (const auto lots = slots_->make_room(wanted); !lots.empty()) {
    for (const std::vector<CopyRun>& lot : lots) queue_.copy(device_runs(lot, memory(), memory()));
    queue_.mark()->wait();
    ++epoch_;
    log_debug("Moved the borders between the cache's pools");
  }
  for (const auto& [pool, page] : pages) ESTAFET_CHECK(slots_->take(pool, page) != PageSlots::kNoSlot);
  for (const auto& [page, bytes] : std::exchange(parked_, {})) {
    copier_.upload(bytes, memory() + slots_->find(page.pool, page.page) * std::ssize(bytes));
  }
}

void PoolMemory::to_slots(int pool, std::span<PageId> pages) {
  if (!is_shared()) return;
  const std::scoped_lock lock(mutex_);
  for (PageId& page : pages) page = slots_->find(pool, page);
}

std::vector<CopyRun> PoolMemory::located(std::span<const CopyRun> runs, int64_t CopyRun::* side) {
  return locate(runs, side, [](const CopyRun& /*run*/, std::byte* /*page*/) {
    fail(ErrorKind::kInternal, "a step copies a page that is not on the GPU");
  });
}

std::vector<CopyRun> PoolMemory::locate(std::span<const CopyRun> runs, int64_t CopyRun::* side,
                                        const ParkedCopy& on_parked) {
  if (!is_shared()) return {runs.begin(), runs.end()};
  const std::scoped_lock lock(mutex_);
  std::vector<CopyRun> on_device;
  const auto place = [&](PoolPage page, CopyRun part) {
    const int64_t page_bytes = layout_.pools[page.pool].own_page_bytes;
    const PageId slot = parked_.contains(page) ? PageSlots::kNoSlot : slots_->take(page.pool, page.page);
    if (slot == PageSlots::kNoSlot) {
      on_parked(part, parked_.try_emplace(page, page_bytes).first->second.data());
      return;
    }
    part.*side += slot * page_bytes;
    on_device.push_back(part);
  };
  for (const CopyRun& run : runs) cut_at_pages(layout_, run, side, place);
  return on_device;
}

}  // namespace estafet::cuda
