#include "http/guard.h"

#include <fmt/format.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/utf8.h"
#include "http/fields.h"
#include "http/handler.h"
#include "http/message.h"
#include "http/request_headers.h"
#include "http/url.h"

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

void set_header(Headers& headers, std::string_view name, std::string_view value) {
  std::erase_if(headers, [&](const auto& header) { return equal_ignoring_case(header.first, name); });
  headers.emplace_back(name, value);
}

class ReplyWithHeaders final : public WrappedReply {
 public:
  ReplyWithHeaders(ReplyPtr reply, Headers headers) : WrappedReply(std::move(reply)), headers_(std::move(headers)) {}

  void send(Response response) override {
    response.headers = with_own(std::move(response.headers));
    WrappedReply::send(std::move(response));
  }

  void begin_stream(int status, std::string_view content_type, const Headers& headers) override {
    WrappedReply::begin_stream(status, content_type, with_own(headers));
  }

 private:
  Headers with_own(Headers headers) const {
    for (const auto& [name, value] : headers_) set_header(headers, name, value);
    return headers;
  }

  Headers headers_;
};

Response refuse_host(const Request& request) {
  return error_response(403, fmt::format("this server does not answer to the host name {}; --allowed-hosts adds names",
                                         quote(*request.header("Host"))));
}

Response refuse_origin(const Request& request) {
  return error_response(403, fmt::format("web pages of {} may not use this server; --allowed-origins adds origins",
                                         quote(*request.header("Origin"))));
}

Response refuse_without_key() {
  Response response = error_response(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
  response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

class Guard {
 public:
  Guard(Handler handler, GuardOptions options) : handler_(std::move(handler)), options_(std::move(options)) {
    key_digests_.reserve(options_.api_keys.size());
    for (const std::string& key : options_.api_keys) key_digests_.push_back(sha256(key));
  }

  void operator()(Request request, ReplyPtr reply) const {
    Headers added = options_.cors.reply_headers(request);
    const std::string id = id_of(request);
    if (options_.request_ids) added.emplace_back(kRequestIdHeader, id);
    if (!added.empty()) reply = std::make_shared<ReplyWithHeaders>(std::move(reply), std::move(added));
    if (!options_.hosts.allow(request)) return reply->send(refuse_host(request));
    if (auto answer = options_.cors.answer_preflight(request)) return reply->send(std::move(*answer));
    if (!options_.cors.allow(request)) return reply->send(refuse_origin(request));

    const std::optional<std::string> key = accepted_key(request);
    if (!key && !key_digests_.empty() && !is_public_path(request.path)) return reply->send(refuse_without_key());
    if (key && key_digests_.size() > 1) {
      set_header(request.headers, kCacheScopeHeader, cache_scope_of_key(*key, find_cache_scope(request.headers)));
    }
    if (key && !key_digests_.empty()) request.has_first_key = sha256(*key) == key_digests_.front();
    const std::string onward_key = options_.onward_key.empty() ? key.value_or("") : options_.onward_key;
    if (!onward_key.empty()) set_header(request.headers, "Authorization", "Bearer " + onward_key);
    if (options_.log_requests && !request.body.empty() && !is_public_path(request.path)) log_request(request, id);
    pass_on(std::move(request), reply);
  }

 private:
  std::string id_of(const Request& request) const {
    if (!options_.request_ids && !options_.log_requests) return {};
    const std::optional<std::string> id = find_request_id(request.headers);
    return id && id->size() <= kMaxRequestIdBytes ? *id : random_hex(32);
  }

  // With no key set, whatever the client brought: it may be meant for a router's instances.
  std::optional<std::string> accepted_key(const Request& request) const {
    for (const std::string_view offered :
         {find_bearer_token(request.headers), request.header("X-Api-Key").value_or("")}) {
      if (!offered.empty() && (key_digests_.empty() || is_key(offered))) return std::string(offered);
    }
    return std::nullopt;
  }

  // Digests have one length, and all are compared in full, so the time taken tells nothing about a key.
  bool is_key(std::string_view offered) const {
    const Sha256 digest = sha256(offered);
    int matches = 0;
    for (const Sha256& known : key_digests_) {
      matches += static_cast<int>(CRYPTO_memcmp(known.data(), digest.data(), digest.size()) == 0);
    }
    return matches > 0;
  }

  void log_request(const Request& request, const std::string& id) const {
    const std::string_view shown = std::string_view(request.body).substr(0, options_.max_logged_bytes);
    log_info("Request {} from {}: {} {} {}{}", id, request.peer_address, request.method, request.path,
             to_valid_utf8(shown), shown.size() < request.body.size() ? "..." : "");
  }

  // The server would answer an exception too, but without the added headers.
  void pass_on(Request request, const ReplyPtr& reply) const {
    try {
      handler_(std::move(request), reply);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal || reply->is_streaming()) throw;
      reply->send(error_response(error));
    }
  }

  Handler handler_;
  GuardOptions options_;
  std::vector<Sha256> key_digests_;
};

}  // namespace

bool HostRules::allow(const Request& request) const {
  const auto header = request.header("Host");
  if (!header || std::ranges::find(names, "*") != names.end()) return true;
  const std::string host = host_name_in(*header);
  return is_loopback_name(host) || (any_address && is_address(host)) ||
         std::ranges::any_of(names, [&](std::string_view name) {
           return name.starts_with("*.") ? host.ends_with(name.substr(1)) : host == name;
         });
}

// Either scheme will do, since a proxy in front may end TLS.
bool is_same_origin(const Request& request) {
  const auto origin = request.header("Origin");
  if (!origin) return true;
  const std::string host(request.header("Host").value_or(""));
  return equal_ignoring_case(*origin, "http://" + host) || equal_ignoring_case(*origin, "https://" + host);
}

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

bool is_public_path(std::string_view path) {
  if (path == "/") return true;  // the page, which holds no data and asks for the key
  if (path.ends_with('/')) path.remove_suffix(1);
  return path == "/health" || path == "/version" || path == "/metrics";
}

Handler guard(Handler handler, GuardOptions options) { return Guard(std::move(handler), std::move(options)); }

}  // namespace estafet::http
