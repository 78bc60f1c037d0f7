#include "router/fleet/fleet.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace estafet::router {
namespace {

constexpr size_t kMaxInstances = 1024;
// An instance that caches the whole prompt is preferred until it has this many requests more than another.
constexpr double kWorthOfFullHit = 4;

bool answers_to(const http::ModelCard& card, const std::string& name) {
  return card.may_serve(name) || card.adapters.contains(name);
}

bool meets(const InstancePtr& instance, const Needs& needs) {
  const http::ModelCard& card = instance->card();
  return instance->takes_requests() && (!needs.identity || needs.identity == card.identity) &&
         (!needs.weights || needs.weights == card.weights) &&
         (!needs.adapter || needs.adapter == card.adapter_digest(needs.model)) &&
         needs.context_beyond < card.max_model_len && std::ranges::find(needs.avoid, instance) == needs.avoid.end();
}

bool counts_as(const Instance& instance, Role role) {
  return role == Role::kAny || (instance.role() == Role::kPrefill) == (role == Role::kPrefill);
}

// What another instance needs to exchange KV with `partner`.
Needs pairing_with(const Instance& partner, Needs needs) {
  needs.weights = partner.card().weights;
  needs.adapter = partner.card().adapter_digest(needs.model);
  return needs;
}

// Leaves out the instances that are late, unless all are.
std::vector<Candidate> for_dispatcher(std::vector<InstancePtr>& instances, const PromptKey& key) {
  if (!std::ranges::all_of(instances, &Instance::is_late)) std::erase_if(instances, std::mem_fn(&Instance::is_late));
  std::vector<Candidate> candidates;
  candidates.reserve(instances.size());
  for (const InstancePtr& instance : instances) candidates.push_back({&instance->ledger, instance->cached_tokens(key)});
  return candidates;
}

// The least is the best.
std::tuple<bool, double, uint64_t> rank_of(const Instance& instance, const PromptKey& key) {
  const double hit = static_cast<double>(instance.cached_tokens(key)) / std::max(key.tokens, 1);
  return {instance.is_late(), instance.load - kWorthOfFullHit * hit, instance.last_chosen};
}

}  // namespace

int Fleet::add_group(std::vector<std::string> names) {
  groups_.push_back({.card = {.names = std::move(names)}});
  return count_of(groups_) - 1;
}

void Fleet::set_replacing(bool replacing) {
  replacing_ = replacing;
  for (Group& group : groups_) group.identities.clear();
  for (const InstancePtr& member : members_) note_identity(*member);
}

void Fleet::note_identity(const Instance& member) {
  if (!member.group || replacing_ || !member.has_been_up()) return;
  std::vector<std::string>& identities = groups_[*member.group].identities;
  if (std::ranges::count(identities, member.card().identity) == 0) identities.push_back(member.card().identity);
}

bool Fleet::add(const InstancePtr& instance) {
  if (find(instance->url(), instance->role())) return false;
  if (members_.size() == kMaxInstances) fail(ErrorKind::kInvalid, "a router takes at most {} instances", kMaxInstances);
  members_.push_back(instance);
  return true;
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
  if (member.group) groups_[*member.group].card = card;
  member.set_card(std::move(card));
  note_identity(member);
}

bool Fleet::has_model(const std::string& name) const {
  return std::ranges::any_of(groups_, [&](const Group& group) { return answers_to(group.card, name); }) ||
         std::ranges::any_of(members_, [&](const InstancePtr& instance) {
           return instance->has_been_up() && answers_to(instance->card(), name);
         });
}

std::string Fleet::adapter_digest(const std::string& name) const {
  std::string digest;
  for (const InstancePtr& instance : members_) {
    if (!instance->card().adapters.contains(name)) continue;
    digest = instance->card().adapter_digest(name);
    if (instance->takes_requests()) break;
  }
  return digest;
}

bool Fleet::stands_by(const Instance& instance) const {
  if (!instance.group || !instance.takes_requests()) return false;
  for (const std::string& identity : groups_[*instance.group].identities) {
    if (identity == instance.card().identity) break;
    const auto has_it = [&](const InstancePtr& other) {
      return other->group == instance.group && other->takes_requests() && other->card().identity == identity;
    };
    if (std::ranges::any_of(members_, has_it)) return true;
  }
  return false;
}

std::vector<InstancePtr> Fleet::candidates(const Needs& needs) const {
  const bool is_bound = needs.identity || needs.weights;
  const bool by_name = !needs.model.empty() && has_model(needs.model);
  const http::ModelCard* usual = by_name || is_bound ? nullptr : default_card(needs.pools);
  const auto is_wanted = [&](const http::ModelCard& card) {
    if (by_name) return answers_to(card, needs.model);
    if (usual == nullptr) return true;
    if (!needs.model.empty()) return card.pools == usual->pools;
    return card.weights == usual->weights || card.may_serve(usual->names.front());
  };
  std::vector<InstancePtr> found;
  for (const InstancePtr& instance : members_) {
    if (meets(instance, needs) && is_wanted(instance->card()) && (is_bound || !stands_by(*instance))) {
      found.push_back(instance);
    }
  }
  return found;
}

bool Fleet::has(Role role, const Needs& needs) const {
  return std::ranges::any_of(candidates(needs),
                             [&](const InstancePtr& instance) { return counts_as(*instance, role); });
}

bool Fleet::can_serve() const { return std::ranges::any_of(members_, &Instance::takes_requests); }

Route Fleet::route(const PromptKey& key, const RequestSize& size, const Needs& needs) {
  std::vector<InstancePtr> instances = candidates(needs);
  if (std::ranges::count(instances, Role::kAny, &Instance::role) > 0) {
    return route_by_costs(std::move(instances), key, size, needs);
  }
  InstancePtr server = choose_server(key, needs);
  return {server, server && size.may_split ? choose_prefill(key, *server, options_.split_threshold, needs) : nullptr};
}

Route Fleet::route_by_costs(std::vector<InstancePtr> instances, const PromptKey& key, RequestSize size,
                            const Needs& needs) {
  // A prefill leg computes only the prompt, which is of little use if a resumed reply is at least as long.
  if (size.tokens - key.tokens >= std::max(key.tokens, 1)) size.may_split = false;
  const std::vector<std::string>& names = instances.front()->card().names;
  const auto now = [] { return to_seconds(Clock::now().time_since_epoch()); };
  Dispatcher& dispatcher = dispatchers_.try_emplace(names.empty() ? "" : names.front(), options_, now).first->second;
  const auto place = [&](bool has_all) {
    const auto [server, prefill] = dispatcher.place_request(for_dispatcher(instances, key), size, has_all);
    return Route{instances[server], prefill ? instances[*prefill] : nullptr, &dispatcher};
  };
  Route route = place(/*has_all=*/needs.avoid.empty() && !needs.identity && !needs.context_beyond);
  // One name may stand for several sets of weights, as during an update.
  if (const Needs pairing = pairing_with(*route.server, needs); route.prefill && !meets(route.prefill, pairing)) {
    std::erase_if(instances, [&](const InstancePtr& instance) { return !meets(instance, pairing); });
    route = place(/*has_all=*/false);
  }
  if (route.prefill && route.prefill->url() == route.server->url()) route.prefill = nullptr;
  return route;
}

// Health, models and loads may all have changed while the prompt was computed.
InstancePtr Fleet::choose_fetcher(const Route& route, const PromptKey& key, const RequestSize& size, Needs needs) {
  needs = pairing_with(*route.prefill, std::move(needs));
  std::vector<InstancePtr> instances = candidates(needs);
  if (route.dispatcher == nullptr) {
    return std::ranges::count(instances, route.server) > 0 ? route.server : choose(Role::kDecode, key, needs);
  }
  std::erase_if(instances, [&](const InstancePtr& instance) { return instance->url() == route.prefill->url(); });
  if (instances.empty()) return nullptr;
  const int index = route.dispatcher->place_stream(for_dispatcher(instances, key), size);
  return instances[index];
}

InstancePtr Fleet::choose(Role role, const PromptKey& key, const Needs& needs) {
  InstancePtr best;
  for (const InstancePtr& instance : candidates(needs)) {
    if (counts_as(*instance, role) && (!best || rank_of(*instance, key) < rank_of(*best, key))) best = instance;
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
  InstancePtr prefill = choose(Role::kPrefill, key, pairing_with(server, {.model = needs.model, .avoid = needs.avoid}));
  return prefill && !prefill->is_late() && prefill->url() != server.url() ? prefill : nullptr;
}

// The model for requests that name none. It need not be up, so that an outage does not change their model.
const http::ModelCard* Fleet::default_card(bool pools) const {
  const http::ModelCard* best = nullptr;
  const auto consider = [&](const http::ModelCard& card) {
    if (!card.names.empty() && (best == nullptr || (card.pools == pools && best->pools != pools))) best = &card;
  };
  for (const Group& group : groups_) consider(group.card);
  for (const Role role : {Role::kDecode, Role::kPrefill}) {
    for (const InstancePtr& instance : members_) {
      if (counts_as(*instance, role)) consider(instance->card());
    }
  }
  return best;
}

Json Fleet::take_conversation(const PromptKey& key, double unix_time, const std::string& weights) {
  for (const InstancePtr& instance : members_) {
    if (!counts_as(*instance, Role::kDecode) || instance->card().weights != weights) continue;
    if (Json ticket = instance->take_conversation(key, unix_time); !ticket.is_null()) return ticket;
  }
  return nullptr;
}

}  // namespace estafet::router
