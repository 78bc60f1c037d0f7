#include "http/request_headers.h"

#include <charconv>
#include <limits>
#include <string_view>

#include "base/error.h"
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

std::optional<int> find_pinned_rank(const Headers& headers) {
  std::string_view text = find_header(headers, kRankHeader).value_or("");
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  int rank = std::numeric_limits<int>::max();
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), rank);
  return !text.empty() && end == text.data() + text.size() ? std::optional(rank) : std::nullopt;
}

}  // namespace estafet::http
