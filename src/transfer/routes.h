#pragma once

#include <span>
#include <vector>

#include "transfer/options.h"
#include "transfer/orders.h"

namespace estafet {

// By the reader's rank, what it takes from which of the holder's ranks. Either side has no workers if it is one
// process, which the holder then is at `address`. Throws an Error unless the holder's ranks have all of `layout`, apart
// from a drafter's parts.
std::vector<std::vector<Route>> plan_routes(const CacheLayout& layout, std::span<const WorkerCard> reading,
                                            const wire::Hello& holder, const Endpoint& address);

// The missing slices of one rank's parts that none of its routes brings.
std::vector<Slice> unrouted_slices(const CacheLayout& layout, std::span<const Route> routes, Range tokens);

}  // namespace estafet
