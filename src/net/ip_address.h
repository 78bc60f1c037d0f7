#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace estafet::net {

// An IPv4 address is held in its IPv6-mapped form, so that both spellings are one value.
struct IpAddress {
  std::array<uint8_t, 16> bytes{};

  // Empty unless `text` is an address in numbers.
  static std::optional<IpAddress> parse(const std::string& text);
  // Empty for a family other than IPv4 and IPv6.
  static std::optional<IpAddress> from_socket(const sockaddr* address);

  bool is_v4() const;
  bool is_loopback() const;
  bool is_wildcard() const;
  sockaddr_storage to_socket(int port) const;
  std::string to_string() const;
  bool operator==(const IpAddress&) const = default;
};

struct IpNetwork {
  IpAddress address;
  int prefix_bits = 128;  // of the 128-bit form

  bool contains(const IpAddress& other) const;
  std::string to_string() const;
};

// The addresses of a name or of an address in numbers, IPv4 first. Blocks on a name. Throws kUnavailable.
std::vector<IpAddress> resolve_host(const std::string& host);

// The addresses that may be dialled, and that may dial in.
class AllowList {
 public:
  explicit AllowList(std::vector<IpNetwork> networks) : networks_(std::move(networks)) {}
  // From CIDR blocks, addresses and names. Blocks on names. Throws kInvalid.
  static AllowList parse(std::span<const std::string> entries);

  bool allows(const IpAddress& address) const;
  std::string to_string() const;

 private:
  std::vector<IpNetwork> networks_;
};

}  // namespace estafet::net
