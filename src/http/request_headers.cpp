#include "http/request_headers.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <string_view>

#include "base/error.h"
#include "base/hash.h"
#include "base/utf8.h"

namespace estafet::http {

std::optional<std::string> find_request_id(const Headers& headers) {
  const std::string_view id = find_header(headers, kRequestIdHeader).value_or("");
  return id.empty() ? std::nullopt : std::optional(to_valid_utf8(id));
}

void check_request_id(const std::optional<std::string>& id) {
  if (id && id->size() > kMaxRequestIdBytes) {
    fail_field(kRequestIdHeader, "{} must have at most {} bytes", kRequestIdHeader, kMaxRequestIdBytes);
  }
}

std::string_view find_bearer_token(const Headers& headers) {
  constexpr std::string_view kScheme = "Bearer ";
  std::string_view value = find_header(headers, "Authorization").value_or("");
  if (!equal_ignoring_case(value.substr(0, kScheme.size()), kScheme)) return {};
  value.remove_prefix(std::min(value.find_first_not_of(' ', kScheme.size()), value.size()));
  return value;
}

std::string_view find_cache_scope(const Headers& headers) {
  return find_header(headers, kCacheScopeHeader).value_or("");
}

// A router and its instances may have the same keys, and then the scope is as without the router.
std::string cache_scope_of_key(std::string_view key, std::string_view asked) {
  const std::string own = to_hex(sha256(fmt::format("cache scope of {}", key)));
  return asked.empty() || asked == own ? own : to_hex(sha256(fmt::format("{}{}", own, asked)));
}

std::string salt_in_scope(std::string_view scope, std::string_view cache_salt) {
  return scope.empty() ? std::string(cache_salt) : to_hex(sha256(scope)).append(cache_salt);
}

std::optional<int> find_pinned_rank(const Headers& headers) {
  std::string_view text = find_header(headers, kRankHeader).value_or("");
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  int rank = std::numeric_limits<int>::max();
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), rank);
  return !text.empty() && end == text.data() + text.size() ? std::optional(rank) : std::nullopt;
}

}  // namespace estafet::http
