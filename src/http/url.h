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

}  // namespace estafet::http
