#include "net/allow_list.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace estafet::net {
namespace {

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
