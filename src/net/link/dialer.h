#pragma once

#include <optional>
#include <vector>

#include "base/endpoint.h"
#include "net/allow_list.h"
#include "net/link/name_lookup.h"
#include "net/side_socket.h"

namespace estafet::net {

// Turns an untrusted endpoint into connection attempts, one for each of its addresses that is allowed.
class Dialer {
 public:
  Dialer(const Endpoint& peer, const IpAddress& source, const AllowList& allowed);

  // Readable when next() has more to say, or negative.
  int descriptor() const { return lookup_ ? lookup_->descriptor() : -1; }
  // Empty while the name is being looked up. Throws if there is nothing to dial.
  std::optional<SideSocket> next();
  bool has_more() const { return !addresses_.empty(); }

 private:
  void keep_allowed(const std::vector<IpAddress>& addresses);

  int port_;
  IpAddress source_;
  const AllowList& allowed_;
  std::optional<NameLookup> lookup_;
  std::vector<IpAddress> addresses_;
};

}  // namespace estafet::net
