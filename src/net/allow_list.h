#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "net/ip_address.h"

namespace estafet::net {

// The addresses that may be dialled, and that may dial in.
class AllowList {
 public:
  explicit AllowList(std::vector<IpNetwork> networks) : networks_(std::move(networks)) {}
  // From CIDR blocks, addresses and names. Blocks on names. Throws kInvalid.
  static AllowList parse(std::span<const std::string> entries);

  bool allows(const IpAddress& address) const;
  std::string to_string() const;

 private:
  std::vector<IpNetwork> networks_;
};

}  // namespace estafet::net
