#include "cli/stack/proxy_registration.h"

#include <vector>

#include "base/log.h"
#include "net/ip_address.h"

namespace estafet {

std::unique_ptr<messaging::Announcer> register_with_proxy(const ProxyConfig& proxy, const ApiOptions& api,
                                                          Endpoint http, const Endpoint& side_channel) {
  const auto bound = net::IpAddress::parse(http.host);
  const auto proxy_address = net::IpAddress::parse(proxy.endpoint.host);
  if (bound && bound->is_wildcard()) http.host = side_channel.host;
  if (bound && bound->is_loopback() && proxy_address && !proxy_address->is_loopback()) {
    log_warning("A proxy on another machine cannot reach {}; set --host", http.to_string());
  }
  if (proxy.http_port != 0 && proxy.http_port != http.port) {
    log_warning("The proxy is told of http_port {}, though --port is {}", proxy.http_port, http.port);
    http.port = proxy.http_port;
  }

  std::vector<messaging::Registration> registrations;
  for (const bool prefill : {true, false}) {
    if (!(prefill ? proxy.as_prefill : proxy.as_decode)) continue;
    registrations.push_back({.registrant = {.prefill = prefill,
                                            .writes = api.transfer_mode == TransferMode::kPush,
                                            .http_address = http.to_string()},
                             .handshake = side_channel,
                             .notify_port = proxy.notify_port != 0 ? proxy.notify_port : side_channel.port,
                             .data_parallel_size = api.data_parallel_size,
                             .tensor_parallel_size = api.tensor_parallel_size});
  }
  return std::make_unique<messaging::Announcer>(proxy.endpoint, registrations);
}

}  // namespace estafet
