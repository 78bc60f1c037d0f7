#pragma once

#include <compare>
#include <string>

namespace estafet {

struct Endpoint {
  std::string host;
  int port = 0;

  auto operator<=>(const Endpoint&) const = default;

  std::string to_string() const {
    const bool ipv6 = host.find(':') != std::string::npos;
    return (ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
  }
};

}  // namespace estafet
