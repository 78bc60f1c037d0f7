#include "router/fleet/instance.h"

#include <algorithm>
#include <chrono>

#include "router/json_members.h"

namespace estafet::router {
namespace {

// About 20 MB of hashes for one instance.
constexpr int64_t kMaxCacheTokens = int64_t{1} << 22U;
// About 40 MB for one rank.
constexpr int64_t kMaxIndexedBlocks = int64_t{1} << 20U;
constexpr size_t kMaxUnreportedBlocks = 16384;
constexpr size_t kMaxConversations = 1024;
constexpr Duration kLateAfter = std::chrono::seconds(2);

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

void BlockIndex::apply(const messaging::EventBatch& batch) {
  heard_ = true;
  if (batch.after_gap || size() > kMaxIndexedBlocks) {
    media_.clear();
    has_gap_ = true;
  }
  for (const BlockEvent& event : batch.events) {
    if (event.kind == BlockEvent::Kind::kCleared) {
      media_.clear();
      has_gap_ = false;
    }
    const unsigned medium = 1U << static_cast<unsigned>(event.medium);
    for (const uint64_t block : event.blocks) {
      unsigned& media = media_[block];
      media = event.kind == BlockEvent::Kind::kStored ? media | medium : media & ~medium;
      if (media == 0) media_.erase(block);
    }
  }
}

// A block's hash covers all before it, and caches evict a prompt from its end, so the last known block decides.
int BlockIndex::cached_links(std::span<const uint64_t> links) const {
  int count = count_of(links);
  while (count > 0 && !media_.contains(links[count - 1])) --count;
  return count;
}

Instance::Instance(http::Url url, Role role)
    : ledger(role),
      url_(std::move(url)),
      role_(role),
      blocks_(kMaxCacheTokens / kKeyBlockTokens),
      unreported_blocks_(kMaxUnreportedBlocks),
      conversations_(kMaxConversations) {}

std::string Instance::title() const {
  const std::string role = role_ == Role::kAny ? "" : name_of(role_) + std::string(" ");
  return "The " + role + "instance " + url_.to_string();
}

void Instance::set_health(Health health) {
  health_ = health;
  if (health == Health::kUp) {
    has_been_up_ = true;
  } else {
    forget_process();
  }
}

void Instance::set_card(http::ModelCard card) {
  card_.adapters = card.adapters;
  if (card_ == card) return;
  card_ = std::move(card);
  forget_process();
}

void Instance::forget_process() {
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

// If no KV event has been missed, the guess covers only the prompts that were sent since the last events.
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

}  // namespace estafet::router
