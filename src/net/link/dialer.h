#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/endpoint.h"
#include "net/ip_address.h"
#include "net/side_socket.h"

namespace estafet::net {

// Turns an untrusted endpoint into connection attempts, one for each of its addresses that is allowed.
class Dialer {
 public:
  // Throws kInvalid for an address that is not allowed, and kOverloaded while too many names are being looked up.
  Dialer(const Endpoint& peer, const IpAddress& source, const AllowList& allowed);

  // Readable once the name has been looked up. Negative if no lookup is under way.
  int descriptor() const;
  // Empty while the name is being looked up. Throws if there is nothing to dial.
  std::optional<SideSocket> next();
  bool has_more() const { return !addresses_.empty(); }

 private:
  struct Lookup;

  void start_lookup(const std::string& host);
  void keep_allowed(const std::vector<IpAddress>& addresses);

  int port_;
  IpAddress source_;
  const AllowList& allowed_;
  std::shared_ptr<Lookup> lookup_;  // shared with its thread
  std::vector<IpAddress> addresses_;
};

}  // namespace estafet::net
