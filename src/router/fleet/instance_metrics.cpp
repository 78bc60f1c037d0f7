#include "router/fleet/instance_metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>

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

// Each whole line, with its line break. A text that was cut off loses its last.
std::string_view take_metrics_line(std::string_view& text) {
  const size_t end = text.find('\n');
  const std::string_view line = text.substr(0, end == std::string_view::npos ? 0 : end + 1);
  text.remove_prefix(line.size());
  return line;
}

// A name may be a URL, with any path.
std::string escape_label_value(std::string_view value) {
  std::string escaped;
  for (const char byte : value) {
    if (byte == '"' || byte == '\\') escaped += '\\';
    escaped += byte;
  }
  return escaped;
}

void append_with_labels(std::string& text, std::string_view sample, std::string_view labels) {
  const size_t name_end = sample.find_first_of("{ ");
  if (name_end == std::string_view::npos) return;
  const bool has_labels = sample[name_end] == '{';
  fmt::format_to(std::back_inserter(text), "{}{{{}{}{}", sample.substr(0, name_end), labels, has_labels ? "," : "}",
                 sample.substr(name_end + (has_labels ? 1 : 0)));
}

struct MergedFamily {
  std::string_view help;
  std::string_view type;
  std::string samples;
};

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

std::string merge_scrapes(std::span<const InstanceScrape> scrapes, std::span<const std::string_view> only) {
  std::map<std::string_view, MergedFamily> families;
  for (const InstanceScrape& scrape : scrapes) {
    const std::string labels =
        fmt::format(R"(instance_name="{}",role="{}")", escape_label_value(scrape.name), scrape.role);
    MergedFamily* current = nullptr;
    std::string_view rest = scrape.text;
    for (std::string_view line = take_metrics_line(rest); !line.empty(); line = take_metrics_line(rest)) {
      const bool is_help = line.starts_with("# HELP ");
      if (is_help || line.starts_with("# TYPE ")) {
        const std::string_view words = line.substr(std::string_view("# HELP ").size());
        const std::string_view name = words.substr(0, words.find_first_of(" \n"));
        current = only.empty() || std::ranges::count(only, name) > 0 ? &families[name] : nullptr;
        if (current != nullptr) (is_help ? current->help : current->type) = line;
      } else if (current != nullptr && !line.starts_with('#')) {
        append_with_labels(current->samples, line, labels);
      }
    }
  }
  std::string text;
  for (const auto& [name, merged] : families) text.append(merged.help).append(merged.type).append(merged.samples);
  return text;
}

}  // namespace estafet::router
