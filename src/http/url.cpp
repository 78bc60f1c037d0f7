#include "http/url.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "http/message.h"

namespace estafet::http {
namespace {

[[noreturn]] void refuse_url(std::string_view url, std::string_view reason) {
  fail(ErrorKind::kInvalid, "'{}' is not a usable URL: {}. Write it like http://127.0.0.1:8000", url.substr(0, 200),
       reason);
}

// Takes the host from the front of `authority`.
std::string take_host(std::string_view url, std::string_view& authority) {
  std::string host;
  if (authority.starts_with('[')) {
    const size_t end = authority.find(']');
    host = authority.substr(1, end - 1);
    in6_addr address{};
    if (end == std::string_view::npos || inet_pton(AF_INET6, host.c_str(), &address) != 1) {
      refuse_url(url, "the brackets do not hold an IPv6 address");
    }
    authority.remove_prefix(end + 1);
    return host;
  }
  if (std::ranges::count(authority, ':') > 1) refuse_url(url, "an IPv6 address needs brackets");
  for (const unsigned char byte : authority.substr(0, authority.find(':'))) {
    if (std::isalnum(byte) == 0 && byte != '.' && byte != '-' && byte != '_') refuse_url(url, "the host is not valid");
    host += static_cast<char>(std::tolower(byte));
  }
  if (host.empty()) refuse_url(url, "it has no host");
  authority.remove_prefix(host.size());
  return host;
}

int read_port(std::string_view url, std::string_view text, int default_port) {
  if (text.empty()) return default_port;
  const std::optional<int> port = text.front() == ':' ? parse_port(text.substr(1)) : std::nullopt;
  if (!port) refuse_url(url, "the port is not a number from 1 to 65535");
  return *port;
}

}  // namespace

Url parse_url(std::string_view text) {
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte <= ' ' || byte >= 0x7f; })) {
    refuse_url(text, "it holds a space or a character that is not printable ASCII");
  }
  if (text.find_first_of("?#@") != std::string_view::npos) {
    refuse_url(text, "a query, a fragment or a user name is not supported");
  }
  std::string_view rest = text;
  bool tls = false;
  if (const size_t end = rest.find("://"); end != std::string_view::npos) {
    tls = equal_ignoring_case(rest.substr(0, end), "https");
    if (!tls && !equal_ignoring_case(rest.substr(0, end), "http")) refuse_url(text, "the scheme is not http or https");
    rest.remove_prefix(end + 3);
  }
  std::string_view authority = rest.substr(0, rest.find('/'));
  Url url{.path = std::string(rest.substr(authority.size())), .tls = tls};
  while (url.path.ends_with('/')) url.path.pop_back();
  url.endpoint.host = take_host(text, authority);
  url.endpoint.port = read_port(text, authority, tls ? 443 : 80);
  return url;
}

std::string host_name_in(std::string_view header) {
  if (header.find('/') != std::string_view::npos) return {};
  try {
    std::string host = parse_url(header).endpoint.host;
    if (host.ends_with('.')) host.pop_back();
    return host;
  } catch (const Error&) {
    return {};
  }
}

bool is_address(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 || inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

// The wildcard addresses count, since a client that is given one connects to loopback.
bool is_loopback_name(const std::string& host) {
  if (is_address(host)) return host.starts_with("127.") || host == "::1" || host == "0.0.0.0" || host == "::";
  return host == "localhost" || host.ends_with(".localhost");
}

}  // namespace estafet::http
