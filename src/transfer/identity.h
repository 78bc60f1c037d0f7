#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transfer/messages.h"
#include "transfer/options.h"
#include "transfer/ticket.h"

namespace estafet {

std::vector<Part> parts_of(const CacheLayout& layout);

wire::Hello make_hello(const TransferOptions& options, const CacheLayout& layout);

// Why none of this peer's KV can be used here, if so.
std::optional<std::string> find_mismatch(const wire::Hello& peer, const TransferOptions& options,
                                         const CacheLayout& layout);

// Why this peer is not the process that issued the ticket, if so.
std::optional<std::string> find_mismatch(const wire::Hello& peer, const Ticket& ticket);

}  // namespace estafet
