#include "http/hosts.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"
#include "http/url.h"

namespace estafet::http {

// A client that is given the wildcard address connects to loopback.
bool is_loopback_name(const std::string& host) {
  if (is_address(host)) return host.starts_with("127.") || host == "::1" || host == "0.0.0.0" || host == "::";
  return host == "localhost" || host.ends_with(".localhost");
}

bool HostRules::allow(const Request& request) const {
  const auto header = request.header("Host");
  if (!header || std::ranges::find(names, "*") != names.end()) return true;
  const std::string host = host_name_in(*header);
  return is_loopback_name(host) || (any_address && is_address(host)) ||
         std::ranges::any_of(names, [&](std::string_view name) {
           return name.starts_with("*.") ? host.ends_with(name.substr(1)) : host == name;
         });
}

std::string host_name_in(std::string_view header) {
  if (header.find('/') != std::string_view::npos) return {};
  try {
    std::string host = parse_url(header).endpoint.host;
    if (host.ends_with('.')) host.pop_back();
    return host;
  } catch (const Error&) {
    return {};
  }
}

bool is_address(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 || inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

// Either scheme will do, since a proxy in front may end TLS.
bool is_same_origin(const Request& request) {
  const auto origin = request.header("Origin");
  if (!origin) return true;
  const std::string host(request.header("Host").value_or(""));
  return equal_ignoring_case(*origin, "http://" + host) || equal_ignoring_case(*origin, "https://" + host);
}

}  // namespace estafet::http
