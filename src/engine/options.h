#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "cache/layout.h"
#include "engine/masks/mask_maker.h"
#include "scheduler/scheduler.h"
#include "tiers/options.h"
#include "transfer/options.h"

namespace estafet {

struct SpeculationOptions {
  std::optional<int> draft_length;  // without it, lengths follow what pays
  int rows_ahead = 0;               // see SchedulerOptions
};

struct SuffixOptions {
  int depth = 24;  // the most tokens of a match that count
  int corpus_tokens = 1 << 20;
  int corpus_replies = 10'000;
  double length_factor = 1;   // a draft is at most so many times as long as its match
  double least_chance = 0.1;  // a draft ends where a smaller share of the matches goes on as it does
};

struct EngineOptions {
  PageGeometry geometry;
  int max_batched_tokens = 512;
  int max_sequences = 256;
  int long_prefill_threshold = 0;  // the most tokens of one sequence in a step; 0 for no limit of its own
  int longest_whole_run = 0;       // see SchedulerOptions
  int max_waiting = 4096;          // choices that wait for their turn; more are refused
  bool prefix_caching = true;
  int prefix_match_unit = 0;  // divides the block size; 0 is the block size
  int pipeline_stages = 1;
  int max_adapters = 0;    // see SchedulerOptions
  bool overlap = false;    // see SchedulerOptions
  std::string trace_file;  // empty for none
  std::optional<TransferOptions> transfer;
  std::optional<SpeculationOptions> speculation;  // whoever runs the steps has the drafter
  std::optional<TierOptions> tiers;
  std::function<std::unique_ptr<MaskMaker>(DeliverMask)> start_mask_maker = start_mask_threads;

  SchedulerOptions scheduler() const {
    return {.max_batched_tokens = max_batched_tokens,
            .max_sequences = max_sequences,
            .max_chunk_tokens = long_prefill_threshold,
            .steps_at_once = pipeline_stages,
            .match_unit = prefix_match_unit,
            .overlap = overlap,
            .rows_ahead = speculation ? speculation->rows_ahead : 0,
            .max_adapters = max_adapters,
            .longest_whole_run = longest_whole_run};
  }

  // With no pages, if there is no staging pool.
  PageGeometry staging_geometry() const {
    if (!transfer) return {};
    return {.block_size = geometry.block_size, .pages = transfer->host_pages, .budget = transfer->host_budget};
  }
};

}  // namespace estafet
