#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cache/page_pool.h"
#include "scheduler/pacer.h"

namespace estafet {

struct SchedulerOptions {
  int block_size = 16;
  int max_batched_tokens = 512;
  int max_sequences = 256;
  int max_chunk_tokens = 0;  // 0 leaves a chunk to the step's budget
};

struct SequenceSpec {
  SequenceId id = 0;  // among equal priorities, the lower id goes first
  int priority = 0;
  std::vector<TokenId> tokens;
  PrefixHash root;
  bool reads_cache = true;
  // KV for this many leading tokens can be loaded from elsewhere, if at least `min_load` of them are not cached.
  int loadable = 0;
  int min_load = 1;
};

// A waiting sequence has been given pages for all its tokens.
struct Admission {
  SequenceId id = 0;
  int cached = 0;
  Range load;  // unless empty, the sequence does not run before finish_load()
};

struct Chunk {
  SequenceId id = 0;
  Range tokens;
};

struct Schedule {
  std::vector<SequenceId> preempted;
  std::vector<Admission> admitted;
  std::vector<Chunk> chunks;  // unless empty, a step that is now in flight
};

// Decides which tokens run next. It knows no phases, only how many of a sequence's tokens are known, scheduled and
// computed. It has no clock, thread, socket or tensor.
class Scheduler {
 public:
  // `reclaim` is asked to give pages back to the pool before a sequence waits or is preempted for them, and says
  // whether it had any.
  Scheduler(const SchedulerOptions& options, PagePool& pool, std::function<bool()> reclaim = [] { return false; });

  // The pool must be able to hold the sequence at its longest.
  void add(SequenceSpec spec);
  // A step in flight keeps the sequence's pages until it retires.
  void remove(SequenceId id);
  void append(SequenceId id, TokenId token);
  void finish_load(SequenceId id);

  Schedule next();
  // Admits only sequences that load, so their transfers need not wait for the running step.
  std::vector<Admission> admit_loads();
  // The oldest step in flight is done, and ran for `seconds`, unless it was abandoned.
  void retire_step(std::optional<double> seconds = std::nullopt);

  // Whether the sequence would load anything if it were admitted now.
  bool would_load(SequenceSpec spec) const;

  bool contains(SequenceId id) const { return priorities_.contains(id); }
  const std::vector<TokenId>& tokens(SequenceId id) const { return at(id).spec.tokens; }
  const PageTable& pages(SequenceId id) const { return at(id).pages.table(); }
  int computed(SequenceId id) const { return at(id).computed; }
  // The pages of the first `tokens` tokens.
  SharedPages share_pages(SequenceId id, int tokens) const;

  int admitted_count() const { return admitted_; }
  int waiting_count() const { return count_of(sequences_) - admitted_; }
  int steps_in_flight() const { return count_of(in_flight_); }

 private:
  enum class Stage : uint8_t { kWaiting, kLoading, kRunning };

  struct Sequence {
    SequenceSpec spec;
    HeldPages pages;
    Stage stage = Stage::kWaiting;
    int scheduled = 0;
    int computed = 0;
    int published_pages = 0;
    std::vector<PrefixHash> page_hashes;

    int unscheduled() const { return count_of(spec.tokens) - scheduled; }
  };

  struct StepInFlight {
    std::vector<Chunk> chunks;
    std::vector<HeldPages> orphaned;  // of sequences that were removed under it
  };

  Sequence& at(SequenceId id) { return sequences_.at({priorities_.at(id), id}); }
  const Sequence& at(SequenceId id) const { return sequences_.at({priorities_.at(id), id}); }
  int pages_for(int tokens) const { return ceil_div(tokens, options_.block_size); }

  const PrefixHash& page_hash(Sequence& sequence, int index) const;
  PageTable cached_pages(Sequence& sequence) const;
  Range worth_loading(const SequenceSpec& spec, int cached) const;
  bool make_available(int pages);
  bool admit(Sequence& sequence, int reserved_pages, std::vector<Admission>& admitted);
  bool grow(Sequence& sequence, std::vector<SequenceId>& preempted);
  Sequence* find_victim(const Sequence& claimant);
  void preempt(Sequence& sequence);
  int schedule_chunk(Sequence& sequence, int budget, Pacer::Allowance& allowance, std::vector<Chunk>& chunks) const;
  void mark_computed(Sequence& sequence, int tokens);

  SchedulerOptions options_;
  PagePool& pool_;
  std::function<bool()> reclaim_;
  std::map<std::pair<int, SequenceId>, Sequence> sequences_;  // most urgent first
  std::unordered_map<SequenceId, int> priorities_;
  std::deque<StepInFlight> in_flight_;
  Pacer pacer_;
  int admitted_ = 0;
};

}  // namespace estafet
