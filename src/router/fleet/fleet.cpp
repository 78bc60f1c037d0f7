#include "router/fleet/fleet.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace estafet::router {
namespace {

constexpr size_t kMaxInstances = 1024;
// An instance that caches the whole prompt is preferred until it has this many requests more than another.
constexpr double kWorthOfFullHit = 4;

bool meets(const InstancePtr& instance, const Needs& needs) {
  const http::ModelCard& card = instance->card();
  return instance->takes_requests() && (!needs.identity || needs.identity == card.identity) &&
         (!needs.weights || needs.weights == card.weights) && needs.context_beyond < card.max_model_len &&
         std::ranges::find(needs.avoid, instance) == needs.avoid.end();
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

void Fleet::set_card(Instance& member, http::ModelCard card) {
  if (one_model_ && std::ranges::find(identities_, card.identity) == identities_.end()) {
    identities_.push_back(card.identity);
  }
  member.set_card(std::move(card));
}

bool Fleet::has_model(const std::string& name) const {
  return std::ranges::any_of(members_, [&](const InstancePtr& instance) {
    return instance->has_been_up() && instance->card().may_serve(name);
  });
}

bool Fleet::stands_by(const Instance& instance) const {
  const std::string* served = served_identity();
  return served != nullptr && instance.takes_requests() && instance.card().identity != *served;
}

std::vector<InstancePtr> Fleet::candidates(const Needs& needs) const {
  const bool is_bound = needs.identity || needs.weights;
  const bool by_name = !needs.model.empty() && has_model(needs.model);
  const http::ModelCard* usual = needs.model.empty() && !is_bound ? default_card() : nullptr;
  const std::string* served = is_bound ? nullptr : served_identity();
  std::vector<InstancePtr> found;
  for (const InstancePtr& instance : members_) {
    const http::ModelCard& card = instance->card();
    if (!meets(instance, needs) || (by_name && !card.may_serve(needs.model))) continue;
    if (usual != nullptr && card.weights != usual->weights && !card.may_serve(usual->names.front())) continue;
    if (served == nullptr || card.identity == *served) found.push_back(instance);
  }
  return found;
}

bool Fleet::has(Role role, const Needs& needs) const {
  return std::ranges::count(candidates(needs), role, &Instance::role) > 0;
}

bool Fleet::can_serve() const { return std::ranges::any_of(members_, &Instance::takes_requests); }

InstancePtr Fleet::choose(Role role, const PromptKey& key, const Needs& needs) {
  InstancePtr best;
  for (const InstancePtr& instance : candidates(needs)) {
    if (instance->role() == role && (!best || rank_of(*instance, key) < rank_of(*best, key))) best = instance;
  }
  if (best) best->last_chosen = ++choices_;
  return best;
}

InstancePtr Fleet::choose_server(const PromptKey& key, const Needs& needs) {
  InstancePtr decode = choose(Role::kDecode, key, needs);
  return decode ? decode : choose(Role::kPrefill, key, needs);
}

InstancePtr Fleet::choose_prefill(const PromptKey& key, const Instance& server, int split_threshold,
                                  const Needs& needs) {
  if (server.role() == Role::kPrefill || key.tokens - server.cached_tokens(key) < split_threshold) return nullptr;
  InstancePtr prefill =
      choose(Role::kPrefill, key, {.model = needs.model, .weights = server.card().weights, .avoid = needs.avoid});
  return prefill && !prefill->is_late() && prefill->url() != server.url() ? prefill : nullptr;
}

// Whether or not it is up, so that an outage does not change the model that such requests get.
const http::ModelCard* Fleet::default_card() const {
  for (const Role role : {Role::kDecode, Role::kPrefill}) {
    for (const InstancePtr& instance : members_) {
      if (instance->role() == role && !instance->card().names.empty()) return &instance->card();
    }
  }
  return nullptr;
}

const std::string* Fleet::served_identity() const {
  for (const std::string& identity : identities_) {
    for (const InstancePtr& instance : members_) {
      if (instance->takes_requests() && instance->card().identity == identity) return &identity;
    }
  }
  return nullptr;
}

Json Fleet::take_conversation(const PromptKey& key, double unix_time, const std::string& weights) {
  for (const InstancePtr& instance : members_) {
    if (instance->role() != Role::kDecode || instance->card().weights != weights) continue;
    if (Json ticket = instance->take_conversation(key, unix_time); !ticket.is_null()) return ticket;
  }
  return nullptr;
}

}  // namespace estafet::router
