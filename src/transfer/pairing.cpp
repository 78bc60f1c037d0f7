#include "transfer/pairing.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "cache/part.h"

namespace estafet {
namespace {

std::optional<std::string> find_part_mismatch(std::vector<Part> parts, CacheLayout layout) {
  std::erase_if(parts, is_drafters);
  std::erase_if(layout.placements, [](const Placement& placement) { return is_drafters(placement.part); });
  if (parts == parts_of(layout)) return std::nullopt;
  CacheLayout peer;
  for (const Part& part : parts) peer.placements.push_back({.part = part, .heads = {0, part.heads}});
  try {
    const CacheLayout* source = &peer;
    check_pairing({&source, 1}, layout);
  } catch (const Error& error) {
    return error.what();
  }
  return fmt::format("the peer's cache has {} parts that do not line up with the {} here", parts.size(),
                     layout.placements.size());
}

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

std::vector<Part> parts_of(const CacheLayout& layout) {
  std::vector<Part> parts;
  parts.reserve(layout.placements.size());
  for (const Placement& placement : layout.placements) parts.push_back(placement.part);
  return parts;
}

wire::Hello make_hello(const TransferOptions& options, const CacheLayout& layout) {
  return {.engine_id = options.engine_id,
          .incarnation = options.incarnation,
          .identity = options.identity,
          .arithmetic = options.arithmetic,
          .parts = parts_of(layout),
          .lease_milliseconds = std::chrono::ceil<std::chrono::milliseconds>(options.lease_duration).count(),
          .workers = options.workers};
}

std::optional<std::string> find_mismatch(const wire::Hello& peer, const TransferOptions& options,
                                         const CacheLayout& layout) {
  if (peer.refers) return std::nullopt;
  if (auto mismatch = find_part_mismatch(peer.parts, layout)) return mismatch;
  if (peer.identity != options.identity) {
    return fmt::format("identity mismatch: the peer has other weights, model config or dtype ({} there, {} here)",
                       peer.identity, options.identity);
  }
  if (options.strict_arithmetic && peer.arithmetic != options.arithmetic) {
    return fmt::format("strict_arithmetic is set, and the peer computes with {}, not {}", peer.arithmetic,
                       options.arithmetic);
  }
  return std::nullopt;
}

std::optional<std::string> find_mismatch(const wire::Hello& peer, const Ticket& ticket) {
  if (peer.refers) return std::nullopt;
  if (!ticket.engine_id.empty() && ticket.engine_id != peer.engine_id) {
    return fmt::format("the instance at that address is engine {}, not {}", peer.engine_id, ticket.engine_id);
  }
  if (!ticket.incarnation.empty() && ticket.incarnation != peer.incarnation) {
    return "the instance at that address has restarted since it computed the KV";
  }
  return std::nullopt;
}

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
