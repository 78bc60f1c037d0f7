#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/step_costs.h"
#include "router/options.h"

// Where requests go among instances without fixed roles. These are pure functions.
namespace estafet::router {

// What an instance has been given to do.
struct Load {
  double streams = 0;  // those that still wait for their prompts too
  double running_streams = 0;
  double context = 0;  // of all the streams, in tokens
  PromptWork queued;
  PromptWork beside_streams;  // computed lately, while they ran
};

struct InstanceState {
  Role role = Role::kAny;
  Role present_role = Role::kDecode;
  StepCosts costs;
  Capacity capacity;
  Load load;
  int cached_tokens = 0;  // of the request that is being placed
};

// What a model's recent requests were like.
struct Traffic {
  PromptWork prompts_per_second;
  double reply_tokens = 0;
  double transfer_seconds_per_token = 0;
  double tokens_per_second = 0;  // a recent peak of the function of that name
};

struct Situation {
  Targets targets;
  int split_threshold = 0;  // see Options
  Traffic traffic;
  std::span<const InstanceState> instances;  // not empty
};

struct RequestSize {
  int tokens = 0;   // of all its prompts
  int prompts = 1;  // of which only the first is looked up in caches
  int streams = 1;
  bool may_split = true;

  PromptWork work(int cached_tokens) const;
};

// Indexes of instances.
struct Placement {
  int server = 0;
  std::optional<int> prefill;
};

// The placement that brings this request, and the streams that it would slow, least near to missing the targets.
Placement place_request(const Situation& situation, const RequestSize& request);

// The instance to fetch a computed prompt and write its reply. The prompt's holder is not among the instances.
int place_stream(const Situation& situation, const RequestSize& request);

// What the running streams get, or would get if none were slower than the target.
double tokens_per_second(const Situation& situation);

// Each instance's present role, so that prompts and streams have the same room to spare.
std::vector<Role> assign_roles(const Situation& situation);

// The share of an instance's time that goes to prompts while it has some. Its steps carry its streams too.
double prompt_time_share(const StepCosts& costs, const Capacity& capacity, const Load& load);

}  // namespace estafet::router
