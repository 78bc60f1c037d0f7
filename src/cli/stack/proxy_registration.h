#pragma once

#include <memory>

#include "api/options.h"
#include "base/endpoint.h"
#include "cli/settings/transfer_config.h"
#include "messaging/announcer.h"

namespace estafet {

// Keeps an instance that is ready to serve registered with its proxy. Drop the result when it begins to drain.
// `http` and `side_channel` are the addresses that it bound.
std::unique_ptr<messaging::Announcer> register_with_proxy(const ProxyConfig& proxy, const ApiOptions& api,
                                                          Endpoint http, const Endpoint& side_channel);

}  // namespace estafet
