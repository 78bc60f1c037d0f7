#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "messaging/event_subscriber.h"

// What the router learns from the text of an instance's /metrics.
namespace estafet::router {

// The tokens that each rank's prefix cache holds. Empty if the text does not say.
std::vector<int64_t> read_cache_tokens(std::string_view metrics);

// Where each rank on `host` publishes KV events.
std::vector<messaging::EventSource> read_event_sources(std::string_view metrics, const std::string& host);

}  // namespace estafet::router
