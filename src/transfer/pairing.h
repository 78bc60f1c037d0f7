#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transfer/messages.h"
#include "transfer/options.h"
#include "transfer/orders.h"
#include "transfer/ticket.h"

// What a reader makes of a holder's Hello: whether it can use that KV, and which rank takes what from which.
namespace estafet {

std::vector<Part> parts_of(const CacheLayout& layout);

wire::Hello make_hello(const TransferOptions& options, const CacheLayout& layout);

// Why none of this peer's KV can be used here, if so.
std::optional<std::string> find_mismatch(const wire::Hello& peer, const TransferOptions& options,
                                         const CacheLayout& layout);

// Why this peer is not the process that issued the ticket, if so.
std::optional<std::string> find_mismatch(const wire::Hello& peer, const Ticket& ticket);

// By the reader's rank, what it takes from which of the holder's ranks. Either side has no workers if it is one
// process, which the holder then is at `address`. Throws an Error unless the holder's ranks have all of `layout`, apart
// from a drafter's parts.
std::vector<std::vector<Route>> plan_routes(const CacheLayout& layout, std::span<const WorkerCard> reading,
                                            const wire::Hello& holder, const Endpoint& address);

// The missing slices of one rank's parts that none of its routes brings.
std::vector<Slice> unrouted_slices(const CacheLayout& layout, std::span<const Route> routes, Range tokens);

}  // namespace estafet
