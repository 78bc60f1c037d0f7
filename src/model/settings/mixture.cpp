#include "model/settings/mixture.h"

#include <algorithm>
#include <initializer_list>

#include "base/json.h"
#include "model/settings/common.h"

namespace estafet {
namespace {

constexpr int kMaxExperts = 1024;
constexpr int kMaxChosenExperts = 64;

// The first of the keys that is present, or else the first. Any others must agree with it.
std::string_view key_among(const Settings& settings, std::initializer_list<std::string_view> keys) {
  const auto* found = std::ranges::find_if(keys, [&](std::string_view key) { return settings.has(key); });
  if (found == keys.end()) return *keys.begin();
  for (const std::string_view key : keys) {
    if (!settings.has(key) || *settings.find(key) == *settings.find(*found)) continue;
    settings.reject(key, fmt::format("{} names the same setting and differs", *found));
  }
  return *found;
}

std::string_view experts_key(const Settings& settings) {
  return key_among(settings, {"num_experts", "num_local_experts", "n_routed_experts"});
}

void read_size(const Settings& settings, std::string_view key, int limit, int& size) {
  if (size == 0 || settings.has(key)) size = settings.required_count(key, limit);
}

void read_scoring(const Settings& settings, Routing& routing) {
  const std::string_view key = key_among(settings, {"scoring_func", "moe_router_activation_func"});
  settings.require_text(key, {"softmax", "sigmoid", "sqrtsoftplus"});
  const std::optional<std::string> name = settings.text(key);
  if (name == "softmax") routing.scoring = Scoring::kSoftmax;
  if (name == "sigmoid") routing.scoring = Scoring::kSigmoid;
  if (name == "sqrtsoftplus") routing.scoring = Scoring::kRootOfSoftplus;
}

void read_groups(const Settings& settings, int experts, Routing& routing) {
  settings.require_text("topk_method", {"greedy", "group_limited_greedy", "noaux_tc"});
  const std::string_view key = key_among(settings, {"n_group", "num_expert_group"});
  if (settings.is_null(key) || settings.text("topk_method") == "greedy") {
    routing.groups = routing.kept_groups = 1;
    return;
  }
  routing.groups = settings.count(key).value_or(routing.groups);
  routing.kept_groups = settings.count("topk_group").value_or(routing.kept_groups);
  if (experts % routing.groups != 0) settings.reject(key, fmt::format("it must divide the {} experts", experts));
  if (routing.kept_groups > routing.groups) {
    settings.reject("topk_group", fmt::format("there are {} groups", routing.groups));
  }
  if (experts / routing.groups * routing.kept_groups < routing.chosen) {
    settings.reject("topk_group", fmt::format("that many groups must hold a token's {} experts", routing.chosen));
  }
}

}  // namespace

bool has_experts(const Settings& settings) { return settings.integer(experts_key(settings)) != 0; }

MixtureSpec read_mixture(const Settings& settings, const DecoderSpec& spec, MixtureSpec mixture,
                         std::string_view size_key) {
  mixture.hidden_size = spec.hidden_size;
  const std::string_view chosen_key =
      key_among(settings, {"num_experts_per_tok", "num_experts_per_token", "top_k_experts"});
  read_size(settings, experts_key(settings), kMaxExperts, mixture.experts);
  read_size(settings, chosen_key, kMaxChosenExperts, mixture.routing.chosen);
  read_size(settings, size_key, kMaxMlpSize, mixture.expert_size);
  if (mixture.routing.chosen > mixture.experts) {
    settings.reject(chosen_key, fmt::format("there are {} experts", mixture.experts));
  }
  return mixture;
}

LayerSet read_sparse_layers(const Settings& settings, int layers, const std::function<bool(int layer)>& usually) {
  return choose_layers(settings, layers, {.key = "mlp_layer_types", .chosen = {"sparse"}, .others = {"dense"}},
                       usually);
}

void read_routing(const Settings& settings, MixtureSpec& mixture) {
  Routing& routing = mixture.routing;
  const std::string_view normalize_key = key_among(settings, {"norm_topk_prob", "moe_renormalize"});
  routing.normalize = settings.flag(normalize_key).value_or(routing.normalize && !settings.is_null(normalize_key));
  routing.scale = settings.positive_float("routed_scaling_factor", routing.scale);
  read_scoring(settings, routing);
  read_groups(settings, mixture.experts, routing);
}

void read_shared_experts(const Settings& settings, MixtureSpec& mixture, int default_count) {
  const std::string_view key = key_among(settings, {"n_shared_experts", "num_shared_experts"});
  const int count = settings.is_null(key) ? 0 : settings.integer(key).value_or(default_count);
  const int limit = kMaxMlpSize / mixture.expert_size;
  if (count < 0 || count > limit) settings.reject(key, fmt::format("it must be from 0 to {}", limit));
  mixture.shared_size = count * mixture.expert_size;
}

}  // namespace estafet
