#pragma once

#include <cstdint>
#include <span>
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

struct InstanceScrape {
  std::string name;
  std::string role;
  std::string text;
};

// One text with each family once, whose samples have gained the labels instance_name and role. It has the families
// that `only` names, or all if that is empty.
std::string merge_scrapes(std::span<const InstanceScrape> scrapes, std::span<const std::string_view> only);

}  // namespace estafet::router
