#include "base/endpoint.h"

#include "base/strings.h"

namespace estafet {

std::string Endpoint::to_string() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return (ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

std::optional<int> parse_port(std::string_view text, int lowest) {
  const std::optional<int> port = parse_exactly<int>(text);
  return port && *port >= lowest && *port <= kHighestPort ? port : std::nullopt;
}

std::optional<Endpoint> parse_endpoint(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const std::optional<int> port = parse_port(text.substr(colon + 1), 0);
  if (host.empty() || !port) return std::nullopt;
  return Endpoint{std::string(host), *port};
}

}  // namespace estafet
