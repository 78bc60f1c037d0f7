#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cache/sequence_pages.h"
#include "scheduler/adapter_slots.h"
#include "scheduler/pacer.h"

namespace estafet {

struct SchedulerOptions {
  int max_batched_tokens = 512;
  int max_sequences = 256;
  int max_chunk_tokens = 0;  // 0 leaves a chunk to the step's budget
  int steps_at_once = 1;     // a pipeline's stages, which share out the streams
  int match_unit = 0;        // see CachePolicy
  bool overlap = false;      // a step is planned while the one before it runs; not in a pipeline
  int rows_ahead = 0;        // past a stream's chunk, for which a drafting head would like pages
  int max_adapters = 0;      // among the admitted sequences

  int longest_whole_run = 0;  // of a ChainInsert. It runs as one chunk, even past the limits above

  int steps_in_flight() const { return overlap ? 2 : steps_at_once; }
  // The most tokens of one sequence that are scheduled and not yet computed.
  int lookahead() const {
    const int chunk = max_chunk_tokens > 0 ? std::min(max_chunk_tokens, max_batched_tokens) : max_batched_tokens;
    const int64_t longest = std::max(chunk, longest_whole_run);
    return static_cast<int>(std::min<int64_t>(longest * steps_in_flight(), std::numeric_limits<int>::max()));
  }
};

struct SequenceSpec {
  SequenceId id = 0;  // among equal priorities, the lower id goes first
  int priority = 0;
  TokenChain chain;
  CacheUse use;
  Loadable loadable;
  std::string adapter;  // its digest, or empty for the base model
};

// A waiting sequence has been given its pages.
struct Admission {
  SequenceId id = 0;
  int cached = 0;
  Range load;  // unless empty, the sequence does not run before finish_load()
};

struct Chunk {
  SequenceId id = 0;
  Range tokens;
  ChunkPlan plan;
  int drafted = 0;                     // how many of the tokens are guesses past the known ones
  std::optional<TokenId> placeholder;  // if its one token is only expected
  std::optional<int> adapter_slot;
  bool loads_adapter = false;  // the slot does not have the sequence's adapter yet
};

struct Schedule {
  std::vector<SequenceId> preempted;
  std::vector<Admission> admitted;
  std::vector<Chunk> chunks;  // unless empty, a step that is now in flight
};

// How many draft tokens a sequence would run after its last known one, in a step where `streams` sequences decode.
using DraftWish = std::function<int(SequenceId id, int streams)>;
// Whether a sequence's last token may run, which yields its next one.
using MaySample = std::function<bool(SequenceId id)>;

// Decides which tokens run next. It knows no phases, only how many of a sequence's tokens are known, scheduled and
// computed. It has no clock, thread, socket or tensor.
class Scheduler {
 public:
  // `reclaim` is asked to give pages back to the pools before a sequence waits or is preempted for them, and says
  // whether it had any.
  Scheduler(const SchedulerOptions& options, PagePools& pools, std::function<bool()> reclaim = [] { return false; });

  // The sequence may never grow past policy().longest_sequence().
  void add(SequenceSpec spec);
  // A step in flight keeps the sequence's pages until it retires.
  void remove(SequenceId id);
  void append(SequenceId id, TokenId token);
  // The step in flight yields the sequence's next token. Until append() brings it, it may be scheduled as
  // `placeholder`.
  void expect(SequenceId id, TokenId placeholder);
  // Before a chunk retires: its last token is to run again. Not with a state.
  void take_back_last_token(SequenceId id);
  // Before a chunk with a draft retires: those of the draft's tokens that were right.
  void accept(SequenceId id, std::span<const TokenId> tokens);
  void finish_load(SequenceId id);
  // Takes back the pages of a sequence that is waiting or loading, and passes it over until resume().
  void hold(SequenceId id);
  void resume(SequenceId id, Loadable loadable);

  // Drafts get only the tokens and the pages that nothing else wants.
  Schedule next(const DraftWish& wish = {}, const MaySample& may_sample = [](SequenceId) { return true; });
  // Admits only sequences that load, so their transfers need not wait for the running step.
  std::vector<Admission> admit_loads();
  // The oldest step in flight is done, and ran for `seconds`, unless it was abandoned.
  void retire_step(std::optional<double> seconds = std::nullopt);

  // Whether the sequence would load anything if it were admitted now.
  bool would_load(SequenceSpec spec) const;

  bool contains(SequenceId id) const { return priorities_.contains(id); }
  const std::vector<TokenId>& tokens(SequenceId id) const { return pages(id).chain().tokens(); }
  const SequencePages& pages(SequenceId id) const { return at(id).pages; }
  const CachePolicy& policy() const { return policy_; }

  int admitted_count() const { return admitted_; }
  int waiting_count() const { return count_of(sequences_) - admitted_; }
  int steps_in_flight() const { return count_of(in_flight_); }

 private:
  enum class Stage : uint8_t { kWaiting, kLoading, kRunning };

  struct Sequence {
    SequenceId id = 0;
    Loadable loadable;
    SequencePages pages;
    Stage stage = Stage::kWaiting;
    bool held = false;
    int scheduled = 0;   // of the known and expected tokens
    int correction = 0;  // added to the end of the chunk that retires next: accepted drafts, or -1 to run again
    TokenId placeholder = 0;
    std::string adapter;
    std::optional<int> adapter_slot;  // while it is admitted

    int unscheduled() const { return pages.length() - scheduled; }
    bool in_flight() const { return scheduled > pages.computed(); }
  };

  struct StepInFlight {
    std::vector<std::pair<SequenceId, Range>> chunks;  // without their drafts
    std::vector<SequencePages> orphaned;               // of sequences that were removed while it ran
  };

  Sequence& at(SequenceId id) { return sequences_.at({priorities_.at(id), id}); }
  const Sequence& at(SequenceId id) const { return sequences_.at({priorities_.at(id), id}); }

  bool streams_have_room() const;
  bool schedule_streams(int& budget, const MaySample& may_sample, Schedule& schedule);
  void schedule_prompts(int& budget, bool admitting, const MaySample& may_sample, Schedule& schedule);
  int add_draft(Chunk& chunk, int wanted);
  bool make_room(const PageCounts& pages);
  bool waits_for_adapter(const Sequence& sequence, bool& contested) const;
  bool admit(Sequence& sequence, const PageCounts& reserved, std::vector<Admission>& admitted);
  bool grow(Sequence& sequence, std::vector<SequenceId>& preempted);
  Sequence* find_victim(const Sequence& claimant);
  void preempt(Sequence& sequence);
  void end_admission(Sequence& sequence);
  int schedule_chunk(Sequence& sequence, int most, Pacer::Allowance& allowance, std::vector<Chunk>& chunks) const;

  SchedulerOptions options_;
  PagePools& pools_;
  CachePolicy policy_;
  std::function<bool()> reclaim_;
  std::map<std::pair<int, SequenceId>, Sequence> sequences_;  // most urgent first
  std::unordered_map<SequenceId, int> priorities_;
  std::deque<StepInFlight> in_flight_;
  Pacer pacer_;
  AdapterSlots adapter_slots_{options_.max_adapters};
  SequenceId latest_id_ = 0;
  int admitted_ = 0;
};

}  // namespace estafet
