#include "router/roles/policy.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <utility>

namespace estafet::router {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
// A target that no idle instance could meet is replaced by this many times what the fastest one needs.
constexpr double kLeastHeadroom = 1.5;
// Streams grow, so an instance counts as full a little early.
constexpr double kUsableShare = 0.95;
// The price of a stream that a pause pushes past its target, where a late first token costs 1.
constexpr double kPriceOfSlowStream = 3;
// The rate of prompts lags when it rises, so a stream on a prefill instance must expect this many times as many.
constexpr double kPromptSurge = 1.6;
// Work that a cache would have saved also delays the requests that come later.
constexpr double kPriceOfWork = 0.1;
// An instance takes up prefill when this share of it is needed there, and keeps to it down to the second.
constexpr double kShareToBegin = 0.8;
constexpr double kShareToStay = 0.5;
// Streams come in whole numbers and by chance, so roles are planned for gaps of this share of the target.
constexpr double kPlannedGapShare = 0.78;
// Prompts that would wait beyond half their target are to be worked off within this many targets.
constexpr double kTargetsToCatchUp = 8;
// A request that will be late anyway leaves the short queues to others, if it then waits no more than so many targets.
constexpr double kMostLateness = 10;
// Streams that are left on a prefill instance are spared while there is room elsewhere, and no longer.
constexpr double kMostPriceOfSparing = 0.4;
// Only a clear lack of room for prompts disturbs the streams of another instance.
constexpr double kLackToBegin = 1.4;

// These price a time that is `share` of its target. They are steep near it, and far below it the faster wins.
double price_of_gap(double share) {
  const double fourth = share * share * share * share;
  return 0.02 * share + 0.4 * fourth * std::min(fourth, 4.0);
}

double price_of_wait(double share) {
  if (share <= 1) return share * (0.05 + 0.95 * share * share * share);
  const double beyond = share - kMostLateness;
  return 1 + (beyond < 0 ? -0.02 * beyond : beyond * beyond);
}

// How long a step's prompts take. Beside streams this follows the scheduler's Pacer.
double chunk_seconds(const StepCosts& costs, const Capacity& capacity, bool beside_streams) {
  const double whole = costs.prompt_token * capacity.step_tokens;
  return beside_streams ? std::min(whole, std::max(0.1, 8 * (costs.step + costs.stream))) : whole;
}

double reachable_gap(const Situation& situation) {
  double fastest = kNever;
  for (const InstanceState& instance : situation.instances) {
    fastest = std::min(fastest, instance.costs.of_streams(1, 0));
  }
  return std::max(situation.targets.token_gap, kLeastHeadroom * fastest);
}

// The share of the arriving prompts that an instance could compute if it did nothing else.
double prompt_supply(const InstanceState& instance, const PromptWork& per_second) {
  return prompt_time_share(instance.costs, instance.capacity, {}) /
         std::max(instance.costs.of_prompts(per_second), 1e-9);
}

// The time between the tokens of an instance's streams, if prompts of `pause` seconds come between them.
double gap_with(const InstanceState& instance, double step, double pause, double reply_tokens) {
  const double chunk = chunk_seconds(instance.costs, instance.capacity, /*beside_streams=*/true);
  return step + std::min(pause / reply_tokens, chunk);
}

// The share of an instance's streams that miss the target, if each of their steps has `slack` seconds to spare. Those
// miss that are too short to make up for the pause. Lengths are taken to be log-logistic about the usual one.
double share_too_slow(const InstanceState& instance, double slack, double pause, double reply_tokens) {
  if (slack <= 0) return 1;
  if (chunk_seconds(instance.costs, instance.capacity, /*beside_streams=*/true) <= slack) return 0;
  const double replies_to_make_up = pause / slack / reply_tokens;
  const double odds = replies_to_make_up * replies_to_make_up;
  return odds / (1 + odds);
}

// Prices what one request would do to each instance.
class Prices {
 public:
  Prices(const Situation& situation, const RequestSize& request)
      : situation_(situation), request_(request), gap_target_(reachable_gap(situation)) {
    double fastest = kNever;
    double supply = 0;
    int servers = 0;
    const PromptWork whole = request.work(0);
    for (const InstanceState& instance : situation.instances) {
      fastest = std::min(fastest, instance.costs.step + instance.costs.of_prompts(whole));
      if (instance.present_role == Role::kPrefill) {
        supply += prompt_supply(instance, situation.traffic.prompts_per_second);
      } else {
        ++servers;
        usual_.streams += instance.load.streams;
        usual_.context += instance.load.context;
      }
    }
    usual_ = {.streams = usual_.streams / std::max(servers, 1),
              .context = usual_.context / std::max(usual_.streams, 1.0)};
    first_token_target_ = std::max(situation.targets.first_token, kLeastHeadroom * fastest);
    prefill_idle_share_ = supply > kPromptSurge ? 1 - kPromptSurge / supply : 0;
  }

  // Of a prompt whose first token comes `later` than its last step: to itself, and to the streams beside it.
  double of_prompt(const InstanceState& instance, double later) const {
    const StepCosts& costs = instance.costs;
    const Load& load = instance.load;
    const double own = costs.of_prompts(request_.work(instance.cached_tokens));
    const double wait = (costs.of_prompts(load.queued) + own) / prompt_time_share(costs, instance.capacity, load) +
                        costs.of_streams(load.running_streams, 0) + later;
    const double price = price_of_wait(wait / first_token_target_) + kPriceOfWork * own / first_token_target_;
    // A decode instance with few streams is about to get more.
    const double coming = instance.present_role == Role::kDecode ? std::max(usual_.streams - load.streams, 0.0) : 0;
    const double context = coming * usual_.context;
    const double harm = of_streams(instance, coming, context, own, /*foresees=*/false) -
                        of_streams(instance, coming, context, 0, /*foresees=*/false);
    return price + (instance.present_role == Role::kPrefill ? std::min(harm, kMostPriceOfSparing) : harm);
  }

  // Of the reply: to itself, and to the streams that it joins.
  double of_reply(const InstanceState& instance) const {
    const double context = static_cast<double>(request_.tokens) / request_.prompts * request_.streams;
    return of_streams(instance, request_.streams, context, 0) - of_streams(instance, 0, 0, 0);
  }

  // From the end of a prompt elsewhere to its first token here.
  double handover_seconds(const InstanceState& server) const {
    return situation_.traffic.transfer_seconds_per_token * (request_.tokens - server.cached_tokens) +
           1.5 * server.costs.of_streams(server.load.streams, server.load.context);
  }

  bool can_fetch_in_time(const InstanceState& server) const {
    return situation_.traffic.transfer_seconds_per_token * (request_.tokens - server.cached_tokens) <
           first_token_target_;
  }

  double of_fetched_reply(const InstanceState& server) const {
    return of_reply(server) + price_of_wait(handover_seconds(server) / first_token_target_);
  }

 private:
  // Of all an instance's streams, once so much has been added. It `foresees` the prompts that a role will bring.
  double of_streams(const InstanceState& instance, double more_streams, double more_context, double more_pause,
                    bool foresees = true) const {
    const Load& load = instance.load;
    const double streams = load.streams + more_streams;
    if (streams == 0) return 0;
    const double context = load.context + more_context;
    const double step = instance.costs.of_streams(streams, context);
    const double reply_tokens = situation_.traffic.reply_tokens;
    double pause = instance.costs.of_prompts(load.queued + load.beside_streams) + more_pause;
    if (foresees && instance.present_role == Role::kPrefill) {
      // More prompts will come, and leave the streams only the time between them.
      const double coming = step / std::max(prefill_idle_share_, 1e-3) - step;
      pause = std::max(pause, coming * reply_tokens);
    }
    const double fill = std::max(streams / instance.capacity.max_streams,
                                 context / static_cast<double>(instance.capacity.cache_tokens));
    const double usual_gap = gap_with(instance, step, pause, reply_tokens);
    return streams * (price_of_gap(std::max(usual_gap / gap_target_, fill / kUsableShare)) +
                      kPriceOfSlowStream * share_too_slow(instance, gap_target_ - step, pause, reply_tokens));
  }

  const Situation& situation_;
  const RequestSize& request_;
  double gap_target_;
  double first_token_target_ = 0;
  double prefill_idle_share_ = 0;
  Load usual_;  // the streams of a decode instance, and the context of one of them
};

// The two least of some prices.
struct Cheapest {
  struct Offer {
    int index = -1;
    double price = kNever;
  };

  void consider(Offer offer) {
    if (offer.price < second.price) second = offer;
    if (second.price < first.price) std::swap(first, second);
  }

  Offer first;
  Offer second;
};

// A fixed prefill instance writes replies only if no other can.
bool has_server(std::span<const InstanceState> instances) {
  return std::ranges::any_of(instances, [](const InstanceState& instance) { return instance.role != Role::kPrefill; });
}

// Tokens a second, with as many streams of this context as the target and the instance's limits allow.
double stream_supply(const InstanceState& instance, double context, double gap_target) {
  const StepCosts& costs = instance.costs;
  const double streams = std::min({(gap_target - costs.step) / (costs.stream + costs.context_token * context),
                                   kUsableShare * instance.capacity.max_streams,
                                   kUsableShare * static_cast<double>(instance.capacity.cache_tokens) / context});
  return streams <= 0 ? 0 : streams / costs.of_streams(streams, streams * context);
}

}  // namespace

PromptWork RequestSize::work(int cached_tokens) const {
  const double each = static_cast<double>(tokens) / prompts;
  return PromptWork::between(std::min<double>(cached_tokens, each), each) +
         PromptWork::between(0, each) * (prompts - 1);
}

double prompt_time_share(const StepCosts& costs, const Capacity& capacity, const Load& load) {
  const double chunk = chunk_seconds(costs, capacity, load.running_streams > 0);
  const double context = load.streams > 0 ? load.context * load.running_streams / load.streams : 0;
  return chunk / (chunk + costs.of_streams(load.running_streams, context));
}

Placement place_request(const Situation& situation, const RequestSize& request) {
  const std::span<const InstanceState> instances = situation.instances;
  const Prices prices(situation, request);
  const auto lacks_enough = [&](const InstanceState& server) {
    return request.tokens - server.cached_tokens >= situation.split_threshold;
  };
  Cheapest fetchers;
  for (int index = 0; request.may_split && index < count_of(instances); ++index) {
    const InstanceState& instance = instances[index];
    if (instance.role == Role::kPrefill || !instance.capacity.transfers || !lacks_enough(instance)) continue;
    if (situation.split_threshold > 0 && !prices.can_fetch_in_time(instance)) continue;
    fetchers.consider({index, prices.of_fetched_reply(instance)});
  }

  std::optional<Placement> split;
  double split_price = kNever;
  for (int index = 0; index < count_of(instances); ++index) {
    const InstanceState& instance = instances[index];
    const Cheapest::Offer& server = fetchers.first.index == index ? fetchers.second : fetchers.first;
    if (server.index < 0 || instance.role == Role::kDecode || !instance.capacity.transfers) continue;
    const double price = prices.of_prompt(instance, prices.handover_seconds(instances[server.index])) + server.price;
    if (price < split_price) {
      split = {server.index, index};
      split_price = price;
    }
  }
  if (split && situation.split_threshold == 0) return *split;

  const bool any_server = has_server(instances);
  Cheapest whole;
  for (int index = 0; index < count_of(instances); ++index) {
    const InstanceState& instance = instances[index];
    if (instance.role == Role::kPrefill && any_server) continue;
    if (instance.role == Role::kDecode && split && lacks_enough(instance)) continue;
    whole.consider({index, prices.of_prompt(instance, 0) + prices.of_reply(instance)});
  }
  return split && split_price < whole.first.price ? *split : Placement{.server = std::max(whole.first.index, 0)};
}

int place_stream(const Situation& situation, const RequestSize& request) {
  const Prices prices(situation, request);
  const bool any_server = has_server(situation.instances);
  Cheapest fetchers;
  for (int index = 0; index < count_of(situation.instances); ++index) {
    const InstanceState& instance = situation.instances[index];
    if (instance.role == Role::kPrefill && any_server) continue;
    const double recomputing = instance.capacity.transfers ? 0 : prices.of_prompt(instance, 0);
    fetchers.consider({index, prices.of_fetched_reply(instance) + recomputing});
  }
  return std::max(fetchers.first.index, 0);
}

double tokens_per_second(const Situation& situation) {
  const double gap_target = reachable_gap(situation);
  double rate = 0;
  for (const InstanceState& instance : situation.instances) {
    const Load& load = instance.load;
    const double gap = gap_with(instance, instance.costs.of_streams(load.streams, load.context),
                                instance.costs.of_prompts(load.beside_streams), situation.traffic.reply_tokens);
    rate += load.running_streams / std::min(gap, gap_target);
  }
  return rate;
}

std::vector<Role> assign_roles(const Situation& situation) {
  const std::span<const InstanceState> instances = situation.instances;
  const double gap_target = reachable_gap(situation);
  PromptWork prompt_demand = situation.traffic.prompts_per_second;
  const double stream_demand = std::max(situation.traffic.tokens_per_second, 1e-9);
  double streams = 0;
  double context = 0;
  for (const auto& instance : instances) {
    const Load& load = instance.load;
    const double target = situation.targets.first_token;
    if (const double queue = instance.costs.of_prompts(load.queued); queue > target / 2) {
      prompt_demand = prompt_demand + load.queued * ((1 - target / 2 / queue) / (kTargetsToCatchUp * target));
    }
    streams += load.streams;
    context += load.context;
  }
  context = std::max(context / std::max(streams, 1.0), 1.0);

  // Supplies are shares of the demand.
  struct Supply {
    int index = 0;
    double for_prompts = 0;
    double for_streams = 0;
    double fitness = 0;
  };
  std::vector<Supply> movable;
  std::array<Supply, 2> devices{};  // all the CPUs, and all the GPUs
  std::vector<Role> roles(instances.size(), Role::kDecode);
  double for_prompts = 0;
  double for_streams = 0;
  int servers = 0;
  for (int index = 0; index < count_of(instances); ++index) {
    const InstanceState& instance = instances[index];
    Supply own{index, prompt_supply(instance, prompt_demand),
               stream_supply(instance, context, kPlannedGapShare * gap_target) / stream_demand};
    if (instance.role == Role::kPrefill) {
      roles[index] = Role::kPrefill;
      for_prompts += own.for_prompts;
      continue;
    }
    for_streams += own.for_streams;
    ++servers;
    if (instance.role != Role::kAny || !instance.capacity.transfers) continue;
    // Among like instances, those go first that prefill already, and then those with the fewest streams to disturb.
    const double crowding = instance.load.streams * count_of(instances) / std::max(streams, 1.0);
    own.fitness = own.for_prompts / std::max(own.for_streams, 1e-30) *
                  (instance.present_role == Role::kPrefill ? 2 : 1) / (1 + std::min(crowding, 2.0));
    movable.push_back(own);
    Supply& device = devices[instance.capacity.on_gpu ? 1 : 0];
    device.for_prompts += own.for_prompts;
    device.for_streams += own.for_streams;
  }
  // The kind of device goes first that is better at prompts for what it could do for streams.
  const auto& [cpus, gpus] = devices;
  const bool gpus_first = gpus.for_prompts * cpus.for_streams >= cpus.for_prompts * gpus.for_streams;
  std::ranges::stable_sort(movable, std::greater(), [&](const Supply& own) {
    return std::pair(instances[own.index].capacity.on_gpu == gpus_first, own.fitness);
  });
  for (const Supply& next : movable) {
    const double share = instances[next.index].present_role == Role::kPrefill ? kShareToStay : kShareToBegin;
    if (servers == 1 || prompt_demand.tokens <= 0) break;
    const double lack = instances[next.index].present_role == Role::kPrefill ? 1 : kLackToBegin;
    if (lack * (for_prompts + share * next.for_prompts) >= for_streams - share * next.for_streams) break;
    roles[next.index] = Role::kPrefill;
    for_prompts += next.for_prompts;
    for_streams -= next.for_streams;
    --servers;
  }
  return roles;
}

}  // namespace estafet::router
