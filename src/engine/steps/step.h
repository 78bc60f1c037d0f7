#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "base/adapter.h"
#include "cache/sequence_pages.h"
#include "engine/request.h"
#include "sampling/sampler.h"
#include "transfer/staging_pool.h"

// A step and its results cross to workers and back, so a new field must also be listed in cluster/protocol.cpp.
namespace estafet {

// What stays the same for as long as a sequence lives.
struct SequenceSetup {
  std::shared_ptr<const SamplingParams> sampling;
  int prompt_length = 0;
  int choice = 0;
  uint64_t salt = 0;  // a hash of the adapter and the cache salt, which has the API key's scope in it
};

// What the drafter is asked for, once an entry has run.
struct DraftOrder {
  int tokens = 0;
  uint64_t scope = 0;  // only sequences of one scope may share what the drafter caches
};

struct Draft {
  std::vector<TokenId> tokens;
  Duration time{};  // that it took to make, unless that is negligible
};

// One chunk. It has only what the sequence's earlier chunks have not told the ranks.
struct StepEntry {
  SequenceId sequence = 0;
  Range chunk;
  ChunkPlan plan;
  std::optional<SequenceSetup> setup;  // if the plan starts afresh
  std::vector<PromptImage> images;     // see images_to_tell()

  std::vector<TokenId> pending;  // the chunk's tokens past the known ones: a draft, or a placeholder
  int drafted = 0;               // how many of them are a draft
  bool samples = false;          // the token that follows the chunk, and the one in the place of each drafted token
  bool masked = false;

  Range scored;  // the positions whose next token is scored
  int top_scores = 0;
  DraftOrder next_draft;
  std::optional<int> adapter_slot;

  // Its scored rows come before its sampled ones.
  int sampled_rows() const { return samples ? drafted + 1 : 0; }
  int output_rows() const { return scored.size() + sampled_rows(); }
};

// The ranks put an adapter in a slot, in place of what that had.
struct AdapterLoad {
  int slot = 0;
  std::shared_ptr<const Adapter> adapter;
};

// It shares nothing that changes, so it runs without the engine's lock. An idle data-parallel rank gets an empty one.
struct Step {
  std::vector<StepEntry> entries;
  std::vector<SequenceId> ended;           // since the last step, so the ranks can forget them
  std::vector<Staging> staging;            // after the forward pass
  bool reports_layers = false;             // a push or a trace wants to know as each is in the cache
  std::vector<AdapterLoad> adapter_loads;  // before the forward pass

  bool has_masks() const { return std::ranges::any_of(entries, &StepEntry::masked); }
};

// One for each sampled row of the masked entries. A mask that came too late is empty, and the engine throws its sample
// away.
using StepMasks = std::vector<TokenMask>;

struct EntryResult {
  std::vector<Sample> samples;  // the drafted tokens that were right, and one more
  std::vector<TokenScore> scores;
  Draft draft;
};

struct StepResult {
  std::vector<EntryResult> entries;  // none if the step was abandoned
  std::vector<Time> layer_ends;      // if they were reported
};

}  // namespace estafet
