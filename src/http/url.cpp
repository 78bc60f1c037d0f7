#include "http/url.h"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>

#include "base/curl.h"
#include "base/error.h"

namespace estafet::http {
namespace {

[[noreturn]] void refuse_url(std::string_view url, std::string_view reason) {
  fail(ErrorKind::kInvalid, "'{}' is not a usable URL: {}. Write it like http://127.0.0.1:8000", url.substr(0, 200),
       reason);
}

}  // namespace

Url parse_url(std::string_view text) {
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte <= ' ' || byte >= 0x7f; })) {
    refuse_url(text, "it holds a space or a character that is not printable ASCII");
  }
  if (text.find_first_of("?#@") != std::string_view::npos) {
    refuse_url(text, "a query, a fragment or a user name is not supported");
  }
  if (text.ends_with(':')) refuse_url(text, "the port is missing");
  const CurlUrl parsed(fmt::format("{}{}", text.find("://") == std::string_view::npos ? "http://" : "", text));
  if (parsed.fault() != nullptr) refuse_url(text, parsed.fault());
  if (!parsed.is_http()) refuse_url(text, "the scheme is not http or https");
  const std::optional<int> port = parse_port(parsed.part(CURLUPART_PORT));
  if (!port) refuse_url(text, "the port is not a number from 1 to 65535");
  Url url{.endpoint = {parsed.host(), *port},
          .path = parsed.part(CURLUPART_PATH),
          .tls = parsed.part(CURLUPART_SCHEME) == "https"};
  std::erase_if(url.endpoint.host, [](char letter) { return letter == '[' || letter == ']'; });
  while (url.path.ends_with('/')) url.path.pop_back();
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
