#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "http/cors.h"
#include "http/hosts.h"
#include "http/server.h"

namespace estafet::http {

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

// `handler`, behind the checks that every server of ours makes.
Handler guard(Handler handler, GuardOptions options);

}  // namespace estafet::http
