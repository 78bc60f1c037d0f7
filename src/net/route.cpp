#include "net/route.h"

#include <sys/socket.h>

#include "base/error.h"
#include "base/files.h"

namespace estafet::net {

// Connecting a datagram socket only consults the routing table.
IpAddress address_towards(const std::string& host) {
  constexpr int kAnyPort = 9;
  std::string cause;
  for (const IpAddress& peer : resolve_host(host)) {
    sockaddr_storage storage = peer.to_socket(kAnyPort);
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof storage;
    const FileDescriptor probe(socket(storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (probe && connect(probe.get(), address, length) == 0 && getsockname(probe.get(), address, &length) == 0) {
      return IpAddress::from_socket(address).value();
    }
    cause = system_error_text();
  }
  fail(ErrorKind::kUnavailable, "no network interface leads to {}: {}", host, cause);
}

}  // namespace estafet::net
