#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "base/json.h"
#include "base/recent_map.h"
#include "base/types.h"
#include "http/model_card.h"
#include "http/url.h"
#include "messaging/event_subscriber.h"
#include "router/fleet/prompt_key.h"
#include "router/options.h"
#include "router/roles/dispatcher.h"

namespace estafet::router {

enum class Health : uint8_t {
  kDown,
  kUnready,  // it answers, but takes no new request: it is draining, say
  kUp,
};

const char* name_of(Health health);

// The blocks that one rank of an instance caches, by its KV events.
class BlockIndex {
 public:
  void apply(const messaging::EventBatch& batch);

  // Whether it has heard of everything that the rank caches.
  bool is_complete() const { return heard_ && !has_gap_; }
  int64_t size() const { return std::ssize(media_); }
  // How many of a prompt's links are cached.
  int cached_links(std::span<const uint64_t> links) const;

 private:
  std::unordered_map<uint64_t, unsigned> media_;  // by a block's hash: a bit for each medium that has it
  bool heard_ = false;
  bool has_gap_ = false;
};

// What the router believes about one server. It has no clock and does no I/O.
class Instance {
 public:
  Instance(http::Url url, Role role);

  const http::Url& url() const { return url_; }
  // For logs and labels.
  std::string name() const { return lasting_name.empty() ? url_.to_string() : lasting_name; }
  // Such as "The decode instance URL", to begin a sentence of the log.
  std::string title() const;
  Role role() const { return role_; }
  // Never kAny.
  Role present_role() const { return ledger.present_role(); }
  Health health() const { return health_; }
  // The latest that it showed, even if it is down now.
  const http::ModelCard& card() const { return card_; }
  bool has_been_up() const { return has_been_up_; }
  bool takes_requests() const { return health_ == Health::kUp && !leaving && !catches_up_on_adapters; }
  bool is_draining() const { return health_ == Health::kUnready || leaving; }

  // Anything but kUp forgets what it held, since it may come back as another process.
  void set_health(Health health);
  // Forgets what it held, unless only the adapters have changed.
  void set_card(http::ModelCard card);
  void on_heard() { silence_ = {}; }
  // Adds to the time that it has been waited for, and returns the total.
  Duration on_silence(Duration waited) { return silence_ += waited; }
  bool is_late() const;

  void set_cache_tokens(int64_t tokens);
  void remember_prompt(const PromptKey& key);
  int cached_tokens(const PromptKey& key) const;
  void forget_prompts();

  // From now on, each of so many ranks reports what it caches.
  void expect_events(int rank_count) { indexes_.assign(rank_count, {}); }
  void on_events(int rank, const messaging::EventBatch& batch);
  bool publishes_events() const { return !indexes_.empty(); }
  int64_t reported_blocks() const;

  // `ticket` is the kv_transfer_params of its reply to `key`.
  void remember_conversation(const PromptKey& key, const Json& ticket);
  // The ticket of the latest turn that `key` continues, or null. Each is given once.
  Json take_conversation(const PromptKey& key, double unix_time);

  // Under `estafet up`, a name such as decode-0, which each process that takes this place gets. Empty otherwise.
  std::string lasting_name;
  std::optional<int> group;  // see Fleet::add_group
  Ledger ledger;
  // Requests that it has, or that are on their way to it.
  int load = 0;
  uint64_t last_chosen = 0;
  // It has been removed, and is watched only until its requests end.
  bool leaving = false;
  // See AdapterLog: the number of the last change that it has had, and whether it is being given later ones.
  int64_t last_adapter_change = 0;
  bool catches_up_on_adapters = false;
  // Held by the stream that is moving away from here. Streams move one at a time, so that none pauses while the
  // others' tokens are computed again.
  std::weak_ptr<const void> handover;
  // Where it pushes KV from, or null if that is not known.
  Json push_source;
  bool registered_as_writer = false;  // so its legs run at once, whatever the router's own mode
  std::optional<int> ranks;           // of data parallelism, once its metrics have told

 private:
  void forget_process();

  http::Url url_;
  Role role_;
  http::ModelCard card_;
  Health health_ = Health::kDown;
  bool has_been_up_ = false;
  Duration silence_{};
  RecentMap<std::monostate> blocks_;
  RecentMap<std::monostate> unreported_blocks_;  // of prompts that it was sent after its last events
  std::vector<BlockIndex> indexes_;              // by rank
  RecentMap<Json> conversations_;
};

using InstancePtr = std::shared_ptr<Instance>;

// Counts towards an instance's load while it lives.
class Claim {
 public:
  explicit Claim(InstancePtr instance) : instance_(std::move(instance)) { ++instance_->load; }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { --instance_->load; }

  const InstancePtr& instance() const { return instance_; }

 private:
  InstancePtr instance_;
};

}  // namespace estafet::router
