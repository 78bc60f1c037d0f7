#include "net/link/dialer.h"

#include "base/error.h"

namespace estafet::net {

Dialer::Dialer(const Endpoint& peer, const IpAddress& source, const AllowList& allowed)
    : port_(peer.port), source_(source), allowed_(allowed) {
  if (const std::optional<IpAddress> address = IpAddress::parse(peer.host)) {
    keep_allowed({*address});
  } else {
    lookup_.emplace(peer.host);
  }
}

std::optional<SideSocket> Dialer::next() {
  if (lookup_) {
    const std::optional<std::vector<IpAddress>> found = lookup_->result();
    if (!found) return std::nullopt;
    lookup_.reset();
    keep_allowed(*found);
  }
  while (true) {
    const IpAddress address = addresses_.at(0);
    addresses_.erase(addresses_.begin());
    try {
      return SideSocket::dial(source_, address, port_);
    } catch (const Error&) {
      if (!has_more()) throw;
    }
  }
}

void Dialer::keep_allowed(const std::vector<IpAddress>& addresses) {
  for (const IpAddress& address : addresses) {
    if (allowed_.allows(address)) addresses_.push_back(address);
  }
  if (has_more()) return;
  fail(ErrorKind::kInvalid, "{} is not on the allow-list of KV peers ({})", addresses.front().to_string(),
       allowed_.to_string());
}

}  // namespace estafet::net
