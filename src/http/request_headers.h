#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "http/message.h"

// The headers that an instance and a router both read.
namespace estafet::http {

inline constexpr const char* kRequestIdHeader = "X-Request-Id";
inline constexpr size_t kMaxRequestIdBytes = 256;
inline constexpr const char* kRankHeader = "X-data-parallel-rank";

// As valid UTF-8, so that it survives a trip through JSON. An empty one counts as absent.
std::optional<std::string> find_request_id(const Headers& headers);
// Refuses one that is too long.
void check_request_id(const std::optional<std::string>& id);

// The rank that a request pins. As in vLLM, a value that is no integer is ignored. One too large for an int saturates.
std::optional<int> find_pinned_rank(const Headers& headers);

}  // namespace estafet::http
