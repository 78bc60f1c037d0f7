#include "transfer/identity.h"

#include <chrono>

#include "base/error.h"
#include "cache/drafter_parts.h"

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

}  // namespace estafet
