#include "router/fleet/fleet.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"

namespace estafet::router {
namespace {

constexpr size_t kMaxInstances = 1024;
// An instance that caches the whole prompt is preferred until it has this many requests more than another.
constexpr double kWorthOfFullHit = 4;

bool is_candidate(const InstancePtr& instance, Role role, Fleet::Avoid avoid) {
  return instance->role() == role && instance->takes_requests() && std::ranges::find(avoid, instance) == avoid.end();
}

// The least is the best.
std::tuple<bool, double, uint64_t> rank_of(const Instance& instance, const PromptKey& key) {
  const double hit = static_cast<double>(instance.cached_tokens(key)) / std::max(key.tokens, 1);
  return {instance.is_late(), instance.load - kWorthOfFullHit * hit, instance.last_chosen};
}

}  // namespace

InstancePtr Fleet::add(const http::Url& url, Role role) {
  if (find(url, role)) return nullptr;
  if (members_.size() == kMaxInstances) fail(ErrorKind::kInvalid, "a router takes at most {} instances", kMaxInstances);
  return members_.emplace_back(std::make_shared<Instance>(url, role));
}

bool Fleet::remove(const http::Url& url) {
  for (const InstancePtr& instance : members_) instance->leaving = instance->url() == url;
  return std::erase_if(members_, [](const InstancePtr& instance) { return instance->leaving; }) > 0;
}

void Fleet::remove(Instance& member) {
  member.leaving = true;
  std::erase_if(members_, [](const InstancePtr& instance) { return instance->leaving; });
}

InstancePtr Fleet::find(const http::Url& url, Role role) const {
  const auto found = std::ranges::find_if(
      members_, [&](const InstancePtr& instance) { return instance->url() == url && instance->role() == role; });
  return found == members_.end() ? nullptr : *found;
}

bool Fleet::has(Role role, Avoid avoid) const {
  return std::ranges::any_of(members_,
                             [&](const InstancePtr& instance) { return is_candidate(instance, role, avoid); });
}

InstancePtr Fleet::choose(Role role, const PromptKey& key, Avoid avoid) {
  InstancePtr best;
  for (const InstancePtr& instance : members_) {
    if (is_candidate(instance, role, avoid) && (!best || rank_of(*instance, key) < rank_of(*best, key))) {
      best = instance;
    }
  }
  if (best) best->last_chosen = ++choices_;
  return best;
}

InstancePtr Fleet::choose_server(const PromptKey& key, Avoid avoid) {
  return choose(has(Role::kDecode, avoid) ? Role::kDecode : Role::kPrefill, key, avoid);
}

InstancePtr Fleet::choose_prefill(const PromptKey& key, const Instance& server, int split_threshold, Avoid avoid) {
  if (server.role() == Role::kPrefill || key.tokens - server.cached_tokens(key) < split_threshold) return nullptr;
  InstancePtr prefill = choose(Role::kPrefill, key, avoid);
  return prefill && !prefill->is_late() && prefill->url() != server.url() ? prefill : nullptr;
}

Json Fleet::take_conversation(const PromptKey& key, double unix_time) {
  for (const InstancePtr& instance : members_) {
    if (instance->role() != Role::kDecode) continue;
    if (Json ticket = instance->take_conversation(key, unix_time); !ticket.is_null()) return ticket;
  }
  return nullptr;
}

}  // namespace estafet::router
