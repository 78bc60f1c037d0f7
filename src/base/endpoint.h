#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace estafet {

inline constexpr int kHighestPort = 65535;

struct Endpoint {
  std::string host;
  int port = 0;

  auto operator<=>(const Endpoint&) const = default;

  // HOST:PORT, with an IPv6 address in brackets.
  std::string to_string() const;
};

// Empty unless `text` is a number from `lowest` to kHighestPort. A listener takes 0 to mean a free port.
std::optional<int> parse_port(std::string_view text, int lowest = 1);

// Reads what Endpoint::to_string() writes. The port may be 0, and the host may be anything but empty.
std::optional<Endpoint> parse_endpoint(std::string_view text);

}  // namespace estafet
