#include "transfer/routes.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cache/drafter_parts.h"
#include "transfer/identity.h"

namespace estafet {
namespace {

// Only the parts and their heads are set.
std::vector<CacheLayout> layouts_of_ranks(std::span<const Part> parts, std::span<const WorkerCard> workers) {
  std::vector<CacheLayout> layouts(std::max<size_t>(workers.size(), 1));
  for (size_t rank = 0; rank < layouts.size(); ++rank) {
    if (!workers.empty() && workers[rank].heads.size() != parts.size()) {
      fail(ErrorKind::kInvalid, "the peer's ranks have other parts");
    }
    for (size_t index = 0; index < parts.size(); ++index) {
      const Range heads = workers.empty() ? Range{0, parts[index].heads} : workers[rank].heads[index];
      if (!heads.empty()) layouts[rank].placements.push_back({.part = parts[index], .heads = heads});
    }
  }
  return layouts;
}

}  // namespace

std::vector<std::vector<Route>> plan_routes(const CacheLayout& layout, std::span<const WorkerCard> reading,
                                            const wire::Hello& holder, const Endpoint& address) {
  const std::vector<CacheLayout> held = layouts_of_ranks(holder.parts, holder.workers);
  std::vector<const CacheLayout*> sources;
  sources.reserve(held.size());
  for (const CacheLayout& source : held) sources.push_back(&source);
  std::vector<std::vector<Route>> routes;
  for (CacheLayout& destination : layouts_of_ranks(parts_of(layout), reading)) {
    std::erase_if(destination.placements, [&](const Placement& placement) {
      return is_drafters(placement.part) && std::ranges::count(holder.parts, placement.part) == 0;
    });
    std::vector<Route>& own = routes.emplace_back();
    for (int source = 0; std::vector<PartHeads>& heads : choose_sources(sources, destination)) {
      if (!heads.empty()) {
        own.push_back({holder.workers.empty() ? address : holder.workers[source].courier, std::move(heads)});
      }
      ++source;
    }
  }
  return routes;
}

std::vector<Slice> unrouted_slices(const CacheLayout& layout, std::span<const Route> routes, Range tokens) {
  std::vector<Slice> slices = missing_slices(layout, tokens);
  std::erase_if(slices, [&](const Slice& slice) {
    const Part& part = layout.placements[slice.placement].part;
    const auto names_it = [&](const PartHeads& heads) { return heads.layer == part.layer && heads.name == part.name; };
    const auto brings_it = [&](const Route& route) { return std::ranges::any_of(route.heads, names_it); };
    return !is_drafters(part) || std::ranges::any_of(routes, brings_it);
  });
  return slices;
}

}  // namespace estafet
