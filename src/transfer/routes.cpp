#include "transfer/routes.h"

#include <utility>

#include "base/error.h"

namespace estafet {
namespace {

// Only the parts and their heads are set.
std::vector<CacheLayout> layouts_of_ranks(const CacheLayout& whole, std::span<const WorkerCard> workers) {
  if (workers.empty()) return {whole};
  std::vector<CacheLayout> layouts;
  for (const WorkerCard& worker : workers) {
    if (worker.heads.size() != whole.placements.size()) fail(ErrorKind::kInvalid, "the peer's ranks have other parts");
    std::vector<Placement>& own = layouts.emplace_back().placements;
    for (size_t index = 0; index < worker.heads.size(); ++index) {
      if (!worker.heads[index].empty()) {
        own.push_back({.part = whole.placements[index].part, .heads = worker.heads[index]});
      }
    }
  }
  return layouts;
}

}  // namespace

std::vector<std::vector<Route>> plan_routes(const CacheLayout& layout, std::span<const WorkerCard> reading,
                                            std::span<const WorkerCard> holding, const Endpoint& holder) {
  const std::vector<CacheLayout> held = layouts_of_ranks(layout, holding);
  std::vector<const CacheLayout*> sources;
  sources.reserve(held.size());
  for (const CacheLayout& source : held) sources.push_back(&source);
  std::vector<std::vector<Route>> routes;
  for (const CacheLayout& destination : layouts_of_ranks(layout, reading)) {
    std::vector<Route>& own = routes.emplace_back();
    for (int source = 0; std::vector<PartHeads>& heads : choose_sources(sources, destination)) {
      if (!heads.empty()) own.push_back({holding.empty() ? holder : holding[source].courier, std::move(heads)});
      ++source;
    }
  }
  return routes;
}

}  // namespace estafet
