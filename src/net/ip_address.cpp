#include "net/ip_address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/strings.h"

namespace estafet::net {
namespace {

constexpr std::array<uint8_t, 12> kMappedPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr size_t kV4Offset = kMappedPrefix.size();
constexpr size_t kMaxNameLength = 253;

IpAddress from_v4(const in_addr& v4) {
  IpAddress address;
  std::ranges::copy(kMappedPrefix, address.bytes.begin());
  std::memcpy(&address.bytes[kV4Offset], &v4, sizeof v4);
  return address;
}

bool is_host_name(const std::string& text) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_'; };
  return !text.empty() && text.size() <= kMaxNameLength && std::ranges::all_of(text, allowed);
}

IpNetwork parse_block(const std::string& entry, size_t slash) {
  const std::optional<IpAddress> address = IpAddress::parse(entry.substr(0, slash));
  const unsigned max_bits = entry.find(':') == std::string::npos ? 32 : 128;
  const auto bits = parse_exactly<unsigned>(entry.substr(slash + 1));
  if (!address || !bits || *bits > max_bits) {
    fail(ErrorKind::kInvalid, "{:?} is not a CIDR block such as 10.0.0.0/24", entry);
  }
  return {*address, static_cast<int>(*bits + 128 - max_bits)};
}

}  // namespace

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  if (text.find('\0') != std::string::npos) return std::nullopt;
  if (in_addr v4{}; inet_pton(AF_INET, text.c_str(), &v4) == 1) return from_v4(v4);
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const std::string bare = bracketed ? text.substr(1, text.size() - 2) : text;
  if (IpAddress v6; inet_pton(AF_INET6, bare.c_str(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

std::optional<IpAddress> IpAddress::from_socket(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  if (address->sa_family == AF_INET) return from_v4(reinterpret_cast<const sockaddr_in*>(address)->sin_addr);
  if (address->sa_family != AF_INET6) return std::nullopt;
  IpAddress v6;
  std::memcpy(v6.bytes.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, v6.bytes.size());
  return v6;
}

bool IpAddress::is_v4() const { return std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), bytes.begin()); }

bool IpAddress::is_loopback() const { return is_v4() ? bytes[kV4Offset] == IN_LOOPBACKNET : *this == parse("::1"); }

bool IpAddress::is_wildcard() const { return *this == IpAddress{} || *this == from_v4({}); }

sockaddr_storage IpAddress::to_socket(int port) const {
  sockaddr_storage storage{};
  if (is_v4()) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&v4.sin_addr, &bytes[kV4Offset], sizeof v4.sin_addr);
    std::memcpy(&storage, &v4, sizeof v4);
  } else {
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&v6.sin6_addr, bytes.data(), bytes.size());
    std::memcpy(&storage, &v6, sizeof v6);
  }
  return storage;
}

std::string IpAddress::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes[is_v4() ? kV4Offset : 0], text.data(), text.size());
  return text.data();
}

bool IpNetwork::contains(const IpAddress& other) const {
  if (address.is_v4() != other.is_v4()) return false;
  for (int bit = 0; bit < prefix_bits; ++bit) {
    if (((address.bytes[bit / 8] ^ other.bytes[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
  }
  return true;
}

std::string IpNetwork::to_string() const {
  return fmt::format("{}/{}", address.to_string(), prefix_bits - (address.is_v4() ? 8 * kV4Offset : 0));
}

std::vector<IpAddress> resolve_host(const std::string& host) {
  if (const auto address = IpAddress::parse(host)) return {*address};
  if (!is_host_name(host)) {
    fail(ErrorKind::kUnavailable, "{:?} is neither a host name nor an address", host.substr(0, 80));
  }
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), nullptr, &hints, &found); status != 0) {
    fail(ErrorKind::kUnavailable, "cannot resolve '{}': {}", host, gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::vector<IpAddress> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    if (const auto address = IpAddress::from_socket(entry->ai_addr)) addresses.push_back(*address);
  }
  if (addresses.empty()) fail(ErrorKind::kUnavailable, "'{}' has no IP address", host);
  std::ranges::stable_partition(addresses, &IpAddress::is_v4);
  return addresses;
}

AllowList AllowList::parse(std::span<const std::string> entries) {
  std::vector<IpNetwork> networks;
  try {
    for (const std::string& entry : entries) {
      if (const size_t slash = entry.find('/'); slash != std::string::npos) {
        networks.push_back(parse_block(entry, slash));
      } else {
        for (const IpAddress& address : resolve_host(entry)) networks.push_back({address});
      }
    }
  } catch (const Error& error) {
    fail(ErrorKind::kInvalid, "the allow-list of KV peers has a bad entry: {}", error.what());
  }
  return AllowList(std::move(networks));
}

bool AllowList::allows(const IpAddress& address) const {
  // Dialling the wildcard would reach this machine's loopback, whatever the list says about that.
  if (address.is_wildcard()) return false;
  return std::ranges::any_of(networks_, [&](const IpNetwork& network) { return network.contains(address); });
}

std::string AllowList::to_string() const {
  std::string text;
  for (const IpNetwork& network : networks_) text += (text.empty() ? "" : ", ") + network.to_string();
  return text;
}

}  // namespace estafet::net
