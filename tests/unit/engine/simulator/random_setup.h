#pragma once

#include <algorithm>
#include <chrono>

#include "engine/simulator/simulation.h"

// The model and the settings that a seed stands for.
namespace estafet {

inline constexpr int kLongestPrompt = 90;
inline constexpr int kMostTokens = 20;
inline constexpr int kLongestImage = 24;

inline HashingLayers random_layers(Dice& dice) {
  HashingLayers layers(dice.between(1, 3));
  for (HashingLayer& layer : layers) {
    layer = {static_cast<HashingLayer::Kind>(dice.between(0, 3)), dice.between(0, 40)};
  }
  return layers;
}

// From the least that holds one request, limited by pages or by bytes.
inline void size_cache(EngineOptions& options, Cluster& cluster) {
  Dice& dice = cluster.dice;
  PageGeometry& geometry = options.geometry;
  const CacheLayout shape = make_layout(parts_of_layers(cluster.layers, Cluster::head_of(options)), geometry);
  const CachePolicy policy(shape, 0, options.scheduler().lookahead());
  for (int pool = 0; pool < count_of(shape.pools); ++pool) {
    geometry.pages = std::max(geometry.pages, policy.pages_at_once(pool, kLongestPrompt + kMostTokens));
  }
  geometry.pages += dice.between(0, 2 * geometry.pages);
  if (dice.one_in(2)) return;
  geometry.pages *= 8;
  geometry.budget = policy.bytes_at_once(kLongestPrompt + kMostTokens) * dice.between(4, 12) / 4;
}

inline TierOptions random_tiers(Cluster& cluster) {
  Dice& dice = cluster.dice;
  TierOptions tiers{.arithmetic = dice.one_in(4) ? "other" : "",
                    .strict_arithmetic = dice.one_in(4),
                    .host_bytes = 64 << dice.between(0, 10),
                    .prompt_only = dice.one_in(2),
                    .patience = dice.milliseconds(500),
                    .backlog_bytes = 64 << dice.between(0, 14)};
  if (!dice.one_in(4)) tiers.disks = {cluster.disk};
  return tiers;
}

inline bool can_have_a_head(const HashingLayers& layers) {
  return make_layout(parts_of_layers(layers), {}).pool_of(Retention::kAll).has_value();
}

// With `same_head`, every call gives the same head.
inline EngineOptions random_options(Scenario scenario, Cluster& cluster, bool same_head) {
  Dice& dice = cluster.dice;
  const bool hostile = scenario == Scenario::kHostile;
  using namespace std::chrono_literals;
  const int block_size = 16 * dice.between(1, 3);
  const int one_request = ceil_div(kLongestPrompt + kMostTokens, block_size);
  EngineOptions options{.geometry = {.block_size = block_size, .order = static_cast<AxisOrder>(dice.between(0, 5))},
                        .max_batched_tokens = dice.between(8, 100),
                        .max_sequences = dice.between(1, 8),
                        .long_prefill_threshold = dice.one_in(4) ? dice.between(5, 40) : 0,
                        .longest_whole_run = cluster.takes_images ? kLongestImage : 0,
                        .prefix_caching = !dice.one_in(3),
                        .prefix_match_unit = dice.one_in(2) ? 2 << dice.between(0, 3) : 0,
                        .pipeline_stages = dice.one_in(3) ? 2 : 1,
                        .max_adapters = dice.between(1, 2)};
  options.overlap = options.pipeline_stages == 1 && !dice.one_in(3);
  if (same_head || dice.one_in(3)) options.speculation.emplace();
  if (options.speculation && !dice.one_in(4)) options.speculation->draft_length = dice.between(1, 18);
  if (same_head ||
      (options.speculation && !cluster.takes_images && can_have_a_head(cluster.layers) && dice.one_in(3))) {
    options.speculation->rows_ahead = same_head ? 2 * dice.between(1, 9) : dice.between(2, 19);
  }
  size_cache(options, cluster);
  if (dice.one_in(2)) options.tiers = random_tiers(cluster);
  if (scenario == Scenario::kAlone) return options;
  options.transfer = {.recompute_on_failure = !hostile || !dice.one_in(8),
                      .host_pages = dice.one_in(3) ? dice.between(1, 2 * one_request) : 0,
                      .lease_duration = hostile ? 500ms + dice.milliseconds(1500) : Duration(60s),
                      .registration_timeout = hostile ? 1s : 60s,
                      .conversation_lease_duration = 2s,
                      .conversation_threshold = dice.between(1, 32),
                      .idle_link_duration = hostile && dice.one_in(2) ? 300ms : Duration(1h)};
  return options;
}

}  // namespace estafet
