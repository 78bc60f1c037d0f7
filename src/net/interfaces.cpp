#include "net/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/files.h"

namespace estafet::net {
namespace {

std::string default_route_interface() {
  std::ifstream routes("/proc/net/route");
  for (std::string line; std::getline(routes, line);) {
    std::string name;
    std::string destination;
    std::istringstream(line) >> name >> destination;
    if (destination == "00000000") return name;
  }
  return {};
}

int prefix_bits_of(const IpAddress& mask, bool v4) {
  int bits = v4 ? 96 : 0;
  for (const uint8_t byte : std::span(mask.bytes).last(v4 ? 4 : 16)) bits += std::popcount(byte);
  return bits;
}

LocalAddress main_address(const IpAddress& wildcard, std::span<const Interface> interfaces) {
  const IpNetwork link_local{*IpAddress::parse("fe80::"), 10};
  const auto merit = [&](const Interface& interface) {
    const IpAddress& address = interface.network.address;
    if (link_local.contains(address) || (wildcard.is_v4() && !address.is_v4())) return 0;
    return 1 + (address.is_loopback() ? 0 : 4) + (interface.has_default_route ? 2 : 0) +
           (address.is_v4() == wildcard.is_v4() ? 1 : 0);
  };
  const auto best = std::ranges::max_element(interfaces, {}, merit);
  if (best == interfaces.end() || merit(*best) == 0) fail(ErrorKind::kInvalid, "no network interface is up");
  LocalAddress local{wildcard, best->network.address.to_string(), *best, {best->network}};
  for (const Interface& interface : interfaces) {
    if (interface.network.address.is_loopback() && &interface != &*best) local.networks.push_back(interface.network);
  }
  return local;
}

LocalAddress address_among(const std::string& host, std::span<const Interface> interfaces) {
  for (const IpAddress& address : resolve_host(host)) {
    if (address.is_wildcard()) return main_address(address, interfaces);
    for (const Interface& interface : interfaces) {
      const IpNetwork& network = interface.network;
      if (network.address == address || (address.is_loopback() && network.contains(address))) {
        return {address, IpAddress::parse(host) ? address.to_string() : host, interface, {network}};
      }
    }
  }
  fail(ErrorKind::kInvalid, "no network interface that is up has the address '{}'", host);
}

}  // namespace

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail(ErrorKind::kUnavailable, "cannot list network interfaces: {}", system_error_text());
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  const std::string default_route = default_route_interface();
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<IpAddress> address = IpAddress::from_socket(entry->ifa_addr);
    const std::optional<IpAddress> mask = IpAddress::from_socket(entry->ifa_netmask);
    if (!address || !mask || (entry->ifa_flags & IFF_UP) == 0) continue;
    const std::string label = entry->ifa_name;
    const std::string name = label.substr(0, label.find(':'));
    interfaces.push_back({name,
                          {*address, prefix_bits_of(*mask, address->is_v4())},
                          name == default_route,
                          (entry->ifa_flags & IFF_RUNNING) != 0});
  }
  return interfaces;
}

LocalAddress find_local_address(const std::string& host, std::span<const Interface> interfaces,
                                std::string_view setting) {
  try {
    return address_among(host, interfaces);
  } catch (const Error& error) {
    fail(ErrorKind::kInvalid, "{}: set {} to an address of this machine", error.what(), setting);
  }
}

void wait_for_carrier(const Interface& interface) {
  constexpr int kChecks = 100;
  constexpr std::chrono::milliseconds kInterval(50);
  const auto is_ready = [&](const Interface& now) { return now.name == interface.name && now.has_carrier; };
  for (int check = 0; check < kChecks; ++check) {
    if (std::ranges::any_of(list_interfaces(), is_ready)) return;
    std::this_thread::sleep_for(kInterval);
  }
  fail(ErrorKind::kUnavailable,
       "the network interface {} has no carrier: connect it, or set VLLM_NIXL_SIDE_CHANNEL_HOST to another's address",
       interface.name);
}

std::vector<std::string> rdma_ports(const std::string& interface_name) {
  const std::filesystem::path folder = std::filesystem::path("/sys/class/net") / interface_name;
  int port_index = 0;
  std::ifstream(folder / "dev_port") >> port_index;
  std::vector<std::string> ports;
  std::error_code none_there;
  for (const auto& device : std::filesystem::directory_iterator(folder / "device/infiniband", none_there)) {
    ports.push_back(fmt::format("{}:{}", device.path().filename().string(), port_index + 1));
  }
  return ports;
}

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
