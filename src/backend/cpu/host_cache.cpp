#include "backend/cpu/host_cache.h"

#include "cache/copy_run.h"

namespace estafet::cpu {

HostCache::HostCache(std::span<const PartShare> parts, const PageGeometry& geometry)
    : layout_(make_layout(parts, geometry)), memory_(layout_) {}

void HostCache::copy_to_host(std::span<const CopyRun> runs, std::byte* host) const {
  check_sources(layout_, runs);
  copy_runs(runs, memory_.data(), host);
}

void HostCache::copy_from_host(std::span<const CopyRun> runs, const std::byte* host) {
  check_destinations(layout_, runs);
  copy_runs(runs, host, memory_.data());
}

void HostCache::zero(std::span<const ZeroRun> runs) {
  check_destinations(layout_, runs);
  zero_runs(runs, memory_.data());
}

void HostCache::copy_page(const PageCopy& copy) { copy_from_host(page_copy_runs(layout_, copy), memory_.data()); }

void HostCache::check_pages(const BatchEntry& entry) const {
  for (int pool = 0; pool < count_of(layout_.pools); ++pool) estafet::check_pages(layout_, pool, entry);
}

}  // namespace estafet::cpu
