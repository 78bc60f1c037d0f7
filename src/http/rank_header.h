#pragma once

#include <charconv>
#include <limits>
#include <optional>
#include <string_view>

#include "http/message.h"

namespace estafet::http {

inline constexpr const char* kRankHeader = "X-data-parallel-rank";

// The rank that a request pins. As in vLLM, a value that is no integer is ignored. One too large for an int saturates.
inline std::optional<int> find_pinned_rank(const Headers& headers) {
  std::string_view text = find_header(headers, kRankHeader).value_or("");
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  int rank = std::numeric_limits<int>::max();
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), rank);
  return !text.empty() && end == text.data() + text.size() ? std::optional(rank) : std::nullopt;
}

}  // namespace estafet::http
