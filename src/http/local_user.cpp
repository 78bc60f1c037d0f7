#include "http/local_user.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cstdint>
#include <fstream>
#include <span>
#include <sstream>
#include <string>

#include "base/strings.h"

namespace estafet::http {

std::optional<uid_t> find_local_user(const Request& request) {
  if (request.peer_user) return request.peer_user;
  std::array<uint32_t, 4> words{};
  const bool is_v4 = inet_pton(AF_INET, request.peer_address.c_str(), words.data()) == 1;
  if (!is_v4 && inet_pton(AF_INET6, request.peer_address.c_str(), words.data()) != 1) return std::nullopt;
  // An IPv6 socket that speaks IPv4 has the same digits at the end of its address.
  const std::string from =
      fmt::format("{:08X}:{:04X}", fmt::join(std::span(words).first(is_v4 ? 1 : 4), ""), request.peer_port);
  const std::string to = fmt::format(":{:04X}", request.own_port);
  enum Column : uint8_t { kLocal = 1, kRemote, kState, kUser = 7 };
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      std::array<std::string, kUser + 1> row;
      std::istringstream cells(line);
      for (std::string& cell : row) cells >> cell;
      // A connection that is closing has lost its owner, and shows as root's.
      const bool established = row[kState] == "01";
      if (established && row[kLocal].ends_with(from) && row[kRemote].ends_with(to)) {
        return parse_exactly<uid_t>(row[kUser]);
      }
    }
  }
  return std::nullopt;
}

}  // namespace estafet::http
