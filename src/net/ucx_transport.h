#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "base/types.h"
#include "net/transport.h"

namespace estafet {

struct UcxTransportOptions {
  // A name or an address of this machine. With 0.0.0.0 or ::, the address of its main interface is advertised.
  std::string host = "127.0.0.1";
  int port = 0;  // 0 binds a free one
  // CIDR blocks, addresses and names (resolved at start-up). Empty allows the network of `host`'s interface.
  std::vector<std::string> allowed_peers;
  // If set, a peer must prove that it has the same one. It is never sent, and KV over TCP is then encrypted.
  std::string secret;
  // How long a peer may take to identify itself, and a closed link to deliver what was sent. UCX gets a few times this
  // to connect.
  Duration link_timeout = std::chrono::seconds(5);
  bool device_memory = false;  // whether UCX may move a GPU's memory
};

// Binds the side channel, which carries KV itself unless UCX has shared memory or RDMA to the peer.
// Throws an Error that names the setting at fault.
std::unique_ptr<Transport> make_ucx_transport(const UcxTransportOptions& options);

}  // namespace estafet
