#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "http/message.h"

// The headers that an instance and a router both read.
namespace estafet::http {

inline constexpr const char* kRequestIdHeader = "X-Request-Id";
inline constexpr size_t kMaxRequestIdBytes = 256;
inline constexpr const char* kRankHeader = "X-data-parallel-rank";
// Requests share cached KV only if this is equal. A server with several keys sets it, and a router passes it on.
inline constexpr const char* kCacheScopeHeader = "X-Estafet-Cache-Scope";

// As valid UTF-8, so that it survives a trip through JSON. An empty one counts as absent.
std::optional<std::string> find_request_id(const Headers& headers);
// Refuses one that is too long.
void check_request_id(const std::optional<std::string>& id);

// Empty if there is none.
std::string_view find_bearer_token(const Headers& headers);

// Empty if there is none.
std::string_view find_cache_scope(const Headers& headers);
// The scope of a request that has `key`, one of several. A scope that it `asked` for can only subdivide the key's own.
std::string cache_scope_of_key(std::string_view key, std::string_view asked);
// The salt for a request's cache_salt in its scope. No cache_salt in another scope gives the same.
std::string salt_in_scope(std::string_view scope, std::string_view cache_salt);

// The rank that a request pins. As in vLLM, a value that is no integer is ignored. One too large for an int saturates.
std::optional<int> find_pinned_rank(const Headers& headers);

}  // namespace estafet::http
