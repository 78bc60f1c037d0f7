#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "net/ip_address.h"

namespace estafet::net {

// One address of one of this machine's network interfaces.
struct Interface {
  std::string name;
  IpNetwork network;
  bool has_default_route = false;
  bool has_carrier = true;
};

// What a host setting means on this machine.
struct LocalAddress {
  IpAddress bound;         // may be a wildcard
  std::string advertised;  // what peers are told to dial
  Interface interface;
  std::vector<IpNetwork> networks;  // the allow-list, unless the user gives one
};

std::vector<Interface> list_interfaces();

// For a wildcard it picks the main interface. Throws kInvalid, naming `setting`, unless `host` is a wildcard or belongs
// to one of `interfaces`.
LocalAddress find_local_address(const std::string& host, std::span<const Interface> interfaces,
                                std::string_view setting = "VLLM_NIXL_SIDE_CHANNEL_HOST");

// UCX never uses an interface that had no carrier when it started, and one that has just come up, as in a new
// container, gets it up to a second late. Throws kUnavailable if none comes.
void wait_for_carrier(const Interface& interface);

// The RDMA ports behind an interface, as UCX names them.
std::vector<std::string> rdma_ports(const std::string& interface_name);

// The address of this machine from which `host` is reached. Sends nothing, but blocks on a name. Throws kUnavailable.
IpAddress address_towards(const std::string& host);

}  // namespace estafet::net
