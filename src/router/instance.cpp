#include "router/instance.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <string>

#include "http/message.h"
#include "router/json_members.h"

namespace estafet::router {
namespace {

// About 20 MB of hashes for one instance.
constexpr int64_t kMaxCacheTokens = int64_t{1} << 22U;
constexpr size_t kMaxUnreportedBlocks = 16384;
constexpr size_t kMaxEventSources = 256;
constexpr size_t kMaxConversations = 1024;
constexpr Duration kLateAfter = std::chrono::seconds(2);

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
  const std::string_view text = label_value(series, name);
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::vector<std::string_view> series_named(std::string_view metrics, std::string_view name) {
  const std::string start = fmt::format("\n{}{{", name);
  std::vector<std::string_view> series;
  for (size_t at = metrics.find(start); at != std::string_view::npos; at = metrics.find(start, at + 1)) {
    series.push_back(metrics.substr(at, metrics.find('\n', at + 1) - at));
  }
  return series;
}

int guessed_tokens(const RecentMap<std::monostate>& blocks, const PromptKey& key) {
  const auto missing =
      std::ranges::partition_point(key.blocks, [&](const auto& block) { return blocks.contains(block.hash); });
  return missing == key.blocks.begin() ? 0 : std::prev(missing)->tokens;
}

}  // namespace

const char* name_of(Health health) {
  if (health == Health::kUp) return "up";
  return health == Health::kUnready ? "unready" : "down";
}

Instance::Instance(http::Url url, Role role)
    : url_(std::move(url)),
      role_(role),
      blocks_(kMaxCacheTokens / kKeyBlockTokens),
      unreported_blocks_(kMaxUnreportedBlocks),
      conversations_(kMaxConversations) {}

void Instance::set_health(Health health) {
  health_ = health;
  if (health == Health::kUp) {
    has_been_up_ = true;
    return;
  }
  forget_prompts();
  indexes_.clear();
  conversations_.clear();
  push_source = nullptr;
}

bool Instance::is_late() const { return silence_ >= kLateAfter; }

void Instance::set_cache_tokens(int64_t tokens) {
  blocks_.set_capacity(std::min(tokens, kMaxCacheTokens) / kKeyBlockTokens);
}

// Last block first, so that a prompt is forgotten from its end, as a prefix cache evicts it.
void Instance::remember_prompt(const PromptKey& key) {
  for (auto block = key.blocks.rbegin(); block != key.blocks.rend(); ++block) {
    blocks_.put(block->hash, {});
    if (publishes_events()) unreported_blocks_.put(block->hash, {});
  }
}

// Events replace the guess once none has been missed. Until then they add to it.
int Instance::cached_tokens(const PromptKey& key) const {
  if (key.links.empty() || indexes_.empty()) return guessed_tokens(blocks_, key);
  const bool complete = std::ranges::all_of(indexes_, &BlockIndex::is_complete);
  int64_t links = 0;
  for (const BlockIndex& index : indexes_) links = std::max<int64_t>(links, index.cached_links(key.links));
  const auto reported = static_cast<int>(key.tokens / key.prompts * links / std::ssize(key.links));
  return std::max(reported, guessed_tokens(complete ? unreported_blocks_ : blocks_, key));
}

void Instance::forget_prompts() {
  blocks_.clear();
  unreported_blocks_.clear();
}

void Instance::on_events(int rank, const messaging::EventBatch& batch) {
  if (rank >= count_of(indexes_)) return;
  indexes_[rank].apply(batch);
  unreported_blocks_.clear();
}

int64_t Instance::reported_blocks() const {
  int64_t total = 0;
  for (const BlockIndex& index : indexes_) total += index.size();
  return total;
}

void Instance::remember_conversation(const PromptKey& key, const Json& ticket) {
  if (!ticket.is_object() || key.blocks.empty() || key.prompts > 1) return;
  Json kept = ticket;
  kept.erase("remote_block_ids");  // long, and the holder goes by the lease's name
  conversations_.put(key.blocks.back().hash, std::move(kept));
}

Json Instance::take_conversation(const PromptKey& key, double unix_time) {
  if (key.prompts > 1) return nullptr;
  for (auto block = key.blocks.rbegin(); block != key.blocks.rend(); ++block) {
    std::optional<Json> ticket = conversations_.take(block->hash);
    if (!ticket) continue;
    const Json& expiry = member(*ticket, "remote_blocks_expiry_time");
    if (!expiry.is_number() || expiry.get<double>() > unix_time) return *std::move(ticket);
  }
  return nullptr;
}

std::vector<int64_t> read_cache_tokens(std::string_view metrics) {
  std::vector<int64_t> ranks;
  for (const std::string_view series : series_named(metrics, "vllm:cache_config_info")) {
    const bool caches = !http::equal_ignoring_case(label_value(series, "enable_prefix_caching"), "false");
    const int64_t tokens = label_number(series, "block_size") * label_number(series, "num_gpu_blocks");
    if (caches && tokens <= 0) return {};
    ranks.push_back(caches ? std::min(tokens, kMaxCacheTokens) : 0);
  }
  return ranks;
}

std::vector<messaging::EventSource> read_event_sources(std::string_view metrics, const std::string& host) {
  std::vector<messaging::EventSource> sources;
  for (const std::string_view series : series_named(metrics, "estafet:kv_events_info")) {
    const auto port = [&](std::string_view name) { return static_cast<uint16_t>(label_number(series, name)); };
    if (port("port") != 0 && sources.size() < kMaxEventSources)
      sources.push_back({{host, port("port")}, port("replay_port")});
  }
  return sources;
}

}  // namespace estafet::router
