#pragma once

#include <span>
#include <string>
#include <vector>

#include "net/ip_address.h"

namespace estafet::net {

// One address of one of this machine's network interfaces.
struct Interface {
  std::string name;
  IpNetwork network;
  bool has_default_route = false;
};

// Where an instance sits on the network.
struct Home {
  IpAddress bound;
  std::string advertised;
  Interface interface;
  std::vector<IpNetwork> neighbours;  // the allow-list, unless the user gives one
};

std::vector<Interface> list_interfaces();

// Throws kInvalid unless `host` is a wildcard or belongs to one of `interfaces`.
Home find_home(const std::string& host, std::span<const Interface> interfaces);

// The RDMA ports behind an interface, as UCX names them.
std::vector<std::string> rdma_ports(const std::string& interface_name);

// Equal for two processes that can use UCX's shared memory together.
std::string shared_memory_domain();

}  // namespace estafet::net
