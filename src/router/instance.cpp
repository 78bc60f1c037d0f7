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

}  // namespace

const char* name_of(Health health) {
  if (health == Health::kUp) return "up";
  return health == Health::kUnready ? "unready" : "down";
}

Instance::Instance(http::Url url, Role role)
    : url_(std::move(url)),
      role_(role),
      blocks_(kMaxCacheTokens / kKeyBlockTokens),
      conversations_(kMaxConversations) {}

void Instance::set_health(Health health) {
  health_ = health;
  if (health == Health::kUp) {
    has_been_up_ = true;
    return;
  }
  blocks_.clear();
  conversations_.clear();
  push_source = nullptr;
}

bool Instance::is_late() const { return silence_ >= kLateAfter; }

void Instance::set_cache_tokens(int64_t tokens) {
  blocks_.set_capacity(std::min(tokens, kMaxCacheTokens) / kKeyBlockTokens);
}

// Last block first, so that a prompt is forgotten from its end, as a prefix cache evicts it.
void Instance::remember_prompt(const PromptKey& key) {
  for (auto block = key.blocks.rbegin(); block != key.blocks.rend(); ++block) blocks_.put(block->hash, {});
}

int Instance::cached_tokens(const PromptKey& key) const {
  const auto missing =
      std::ranges::partition_point(key.blocks, [&](const auto& block) { return blocks_.contains(block.hash); });
  return missing == key.blocks.begin() ? 0 : std::prev(missing)->tokens;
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
  constexpr std::string_view kStart = "\nvllm:cache_config_info{";
  std::vector<int64_t> ranks;
  for (size_t at = metrics.find(kStart); at != std::string_view::npos; at = metrics.find(kStart, at + 1)) {
    const std::string_view series = metrics.substr(at, metrics.find('\n', at + 1) - at);
    const bool caches = !http::equal_ignoring_case(label_value(series, "enable_prefix_caching"), "false");
    const int64_t tokens = label_number(series, "block_size") * label_number(series, "num_gpu_blocks");
    if (caches && tokens <= 0) return {};
    ranks.push_back(caches ? std::min(tokens, kMaxCacheTokens) : 0);
  }
  return ranks;
}

}  // namespace estafet::router
