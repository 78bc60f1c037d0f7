#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "http/handler.h"
#include "http/message.h"
#include "http/url.h"

namespace estafet::http {

// The Host names to which a server answers. This defeats DNS rebinding: a web page can have its own name resolve to
// this machine, but it cannot change the Host that it sends.
struct HostRules {
  // Besides loopback's own. "*" allows all, and "*.example" all that end in ".example".
  std::vector<std::string> names{"*"};
  // Whether any address in numbers will do, as a server on a network needs for its probes.
  bool any_address = false;

  bool allow(const Request& request) const;
};

// Whether the request comes from no web page, or from one that this server has served.
bool is_same_origin(const Request& request);

// Which web pages of other origins a browser lets use the server. In each list "*" allows all.
struct CorsRules {
  std::vector<std::string> origins;  // empty: none, and no request is taken for a preflight
  std::vector<std::string> methods;
  std::vector<std::string> headers;
  bool credentials = false;

  // False for a page of an origin that is neither listed nor the server's own.
  bool allow(const Request& request) const;
  // The answer, if the request is a browser's preflight.
  std::optional<Response> answer_preflight(const Request& request) const;
  // For any reply to the request, the answer to a preflight included.
  Headers reply_headers(const Request& request) const;
};

struct GuardOptions {
  // A request must bring one of them, as a bearer token or in X-Api-Key. Empty lets everyone in.
  // With several, the handler sees a cache scope for each.
  std::vector<std::string> api_keys;
  // The bearer token that the handler sees, and a router passes on. Empty for the client's own.
  std::string onward_key;
  HostRules hosts;
  CorsRules cors;
  // Each reply carries the request's X-Request-Id, or a fresh one.
  bool request_ids = false;
  // Logs the requests that are let in and have a body, with no header but the id.
  bool log_requests = false;
  size_t max_logged_bytes = std::string::npos;
};

// Whether a route is open to those without a key.
bool is_public_path(std::string_view path);

// Wraps `handler` in the checks of the host, the origin and the key that every server of ours makes.
Handler guard(Handler handler, GuardOptions options);

}  // namespace estafet::http
