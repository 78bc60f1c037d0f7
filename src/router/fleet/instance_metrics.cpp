#include "router/fleet/instance_metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/strings.h"
#include "http/message.h"

namespace estafet::router {
namespace {

constexpr size_t kMaxEventSources = 256;
// So that the ranks' sum cannot overflow.
constexpr int64_t kMaxRankTokens = std::numeric_limits<int>::max();

std::string_view label_value(std::string_view series, std::string_view name) {
  for (const char before : {'{', ','}) {
    const std::string start = fmt::format("{}{}=\"", before, name);
    const size_t place = series.find(start);
    if (place == std::string_view::npos) continue;
    series.remove_prefix(place + start.size());
    return series.substr(0, series.find('"'));
  }
  return {};
}

int64_t label_number(std::string_view series, std::string_view name) {
  return parse_exactly<int>(label_value(series, name)).value_or(0);
}

std::vector<std::string_view> series_named(std::string_view metrics, std::string_view name) {
  const std::string start = fmt::format("\n{}{{", name);
  std::vector<std::string_view> series;
  for (size_t at = metrics.find(start); at != std::string_view::npos; at = metrics.find(start, at + 1)) {
    series.push_back(metrics.substr(at, metrics.find('\n', at + 1) - at));
  }
  return series;
}

}  // namespace

std::vector<int64_t> read_cache_tokens(std::string_view metrics) {
  std::vector<int64_t> ranks;
  for (const std::string_view series : series_named(metrics, "vllm:cache_config_info")) {
    const bool caches = !http::equal_ignoring_case(label_value(series, "enable_prefix_caching"), "false");
    const int64_t tokens = label_number(series, "block_size") * label_number(series, "num_gpu_blocks");
    if (caches && tokens <= 0) return {};
    ranks.push_back(caches ? std::min(tokens, kMaxRankTokens) : 0);
  }
  return ranks;
}

std::vector<messaging::EventSource> read_event_sources(std::string_view metrics, const std::string& host) {
  std::vector<messaging::EventSource> sources;
  for (const std::string_view series : series_named(metrics, "estafet:kv_events_info")) {
    const auto port = [&](std::string_view name) { return static_cast<uint16_t>(label_number(series, name)); };
    if (port("port") != 0 && sources.size() < kMaxEventSources) {
      sources.push_back({{host, port("port")}, port("replay_port")});
    }
  }
  return sources;
}

}  // namespace estafet::router
