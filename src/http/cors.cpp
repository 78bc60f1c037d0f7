#include "http/cors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "http/error_response.h"
#include "http/hosts.h"
#include "http/request_headers.h"

namespace estafet::http {
namespace {

bool is_listed(const auto& list, std::string_view item) {
  return std::ranges::any_of(list,
                             [&](std::string_view entry) { return entry == "*" || equal_ignoring_case(entry, item); });
}

bool allows_headers(const std::vector<std::string>& allowed, std::string_view names) {
  constexpr std::array kAlwaysAllowed{"Accept", "Accept-Language", "Content-Language", "Content-Type"};
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find_first_of(", \t"));
    if (!name.empty() && !is_listed(kAlwaysAllowed, name) && !is_listed(allowed, name)) return false;
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
  return true;
}

Response refuse_preflight(std::string_view what) {
  return error_response(400, fmt::format("this cross-origin request is not covered by --allowed-{}", what));
}

}  // namespace

bool CorsRules::allow(const Request& request) const {
  return is_same_origin(request) || is_listed(origins, *request.header("Origin"));
}

std::optional<Response> CorsRules::answer_preflight(const Request& request) const {
  const auto origin = request.header("Origin");
  const auto method = request.header("Access-Control-Request-Method");
  if (origins.empty() || request.method != "OPTIONS" || !origin || !method) return std::nullopt;
  const std::string_view names = request.header("Access-Control-Request-Headers").value_or("");
  if (!is_listed(origins, *origin)) return refuse_preflight("origins");
  if (!is_listed(methods, *method)) return refuse_preflight("methods");
  if (!allows_headers(headers, names)) return refuse_preflight("headers");
  Response response{.content_type = "text/plain", .headers = {{"Access-Control-Max-Age", "600"}}};
  response.headers.emplace_back("Access-Control-Allow-Methods", *method);
  if (!names.empty()) response.headers.emplace_back("Access-Control-Allow-Headers", names);
  return response;
}

Headers CorsRules::reply_headers(const Request& request) const {
  if (origins.empty()) return {};
  Headers added{{"Vary", "Origin"}};
  const auto origin = request.header("Origin");
  if (!origin || !is_listed(origins, *origin)) return added;
  // Browsers refuse a wildcard together with credentials.
  added.emplace_back("Access-Control-Allow-Origin", is_listed(origins, "*") && !credentials ? "*" : *origin);
  added.emplace_back("Access-Control-Expose-Headers", kRequestIdHeader);
  if (credentials) added.emplace_back("Access-Control-Allow-Credentials", "true");
  return added;
}

}  // namespace estafet::http
