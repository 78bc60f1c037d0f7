#pragma once

#include <string>
#include <string_view>

#include "base/endpoint.h"

namespace estafet::http {

struct Url {
  Endpoint endpoint;
  // Empty, or a prefix such as "/team/a", with no slash at its end.
  std::string path;
  bool tls = false;

  bool operator==(const Url&) const = default;
  std::string to_string() const { return (tls ? "https://" : "http://") + endpoint.to_string() + path; }
};

// Reads "http[s]://HOST[:PORT][/PATH]"; the scheme may be left out. Throws an Error that says what is wrong.
Url parse_url(std::string_view text);

// The name or address of a Host header, in lower case and without a port, brackets or a last dot. Empty if malformed.
std::string host_name_in(std::string_view header);
// Whether it is an IPv4 or IPv6 address in numbers.
bool is_address(const std::string& host);
bool is_loopback_name(const std::string& host);

}  // namespace estafet::http
