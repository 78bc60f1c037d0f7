#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "http/message.h"

namespace estafet::http {

// The names under which a server answers. A web page can have its own name resolve to this machine, and then reads
// replies as its own, but it cannot change the name that it asks for.
struct HostRules {
  // Besides loopback's own. "*" is all, and "*.example" all that end so.
  std::vector<std::string> names{"*"};
  // Whether any address in numbers will do, as a server on a network needs for its probes.
  bool any_address = false;

  bool allow(const Request& request) const;
};

// The name or address of a Host header, in lower case and without a port, brackets or a last dot. Empty if malformed.
std::string host_name_in(std::string_view header);
bool is_address(const std::string& host);
bool is_loopback_name(const std::string& host);

// Whether the request comes from no web page, or from one that this server has served.
bool is_same_origin(const Request& request);

}  // namespace estafet::http
