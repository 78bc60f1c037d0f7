#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace estafet::images {

struct FetchOptions {
  std::vector<std::string> hosts;  // as normalize_host() gives them. No other is ever asked
  Duration timeout = std::chrono::seconds(5);
  bool follows_redirects = true;
};

// In the form in which hosts are compared. Throws unless `text` is a bare name or address.
std::string normalize_host(std::string_view text);

bool is_data_url(std::string_view url);

// These throw an Error whose message goes after the image's name, such as "is not valid base64".
std::string read_data_url(std::string_view url);
// It blocks, and gives up once `abandoned` is set.
std::string fetch_url(const std::string& url, const FetchOptions& options, size_t most_bytes,
                      const std::atomic<bool>& abandoned);

}  // namespace estafet::images
