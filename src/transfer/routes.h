#pragma once

#include <span>
#include <vector>

#include "transfer/options.h"
#include "transfer/orders.h"

namespace estafet {

// By the reader's rank, what it takes from which of the holder's ranks. Either side has no workers if it is one
// process, which the holder then is at `holder`. Throws an Error unless the holder's ranks have all of `layout`.
std::vector<std::vector<Route>> plan_routes(const CacheLayout& layout, std::span<const WorkerCard> reading,
                                            std::span<const WorkerCard> holding, const Endpoint& holder);

}  // namespace estafet
