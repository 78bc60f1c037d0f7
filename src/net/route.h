#pragma once

#include <string>

#include "net/ip_address.h"

namespace estafet::net {

// The address of this machine from which `host` is reached. Sends nothing, but blocks on a name. Throws kUnavailable.
IpAddress address_towards(const std::string& host);

}  // namespace estafet::net
