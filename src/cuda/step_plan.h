#pragma once

#include <vector>

#include "backend/batch.h"
#include "backend/tensor.h"
#include "cuda/device_cache.h"
#include "cuda/kernels/state_run.h"
#include "cuda/sequence_lists.h"

namespace estafet::cuda {

// Consecutive rows of a tensor, which are consecutive tokens of one entry.
struct TokenRun {
  int entry = 0;
  int row = 0;
  int position = 0;
  int count = 0;
};

// The running step's batch, as the kernels read it.
class StepPlan {
 public:
  explicit StepPlan(CommandQueue& queue) : queue_(queue) {}

  // `cache` is null if none has been allocated.
  void start(const Batch& batch, const DeviceCache* cache);

  int rows(Rows which) const { return which == Rows::kAll ? token_count_ : output_count_; }
  const std::vector<TokenRun>& runs(Rows which) const { return which == Rows::kAll ? all_runs_ : output_runs_; }

  const BatchEntry& entry_of(const TokenRun& run) const { return entries_[run.entry]; }

  Global<const int32_t> tokens() const { return tokens_; }
  Global<const int32_t> positions() const { return positions_; }
  // Changes nothing unless the batch has a RopeGrid.
  void follow_rope_grid(RopeTableArguments& arguments) const;
  Global<const TokenPlace> places() const { return places_; }
  Global<const int32_t> output_rows() const { return output_rows_; }
  // Null unless the cache has state parts.
  Global<const StateRun> states() const { return states_; }
  // One part of the cache, with this step's page tables.
  CellGrid cells(int layer, std::string_view name) const;
  CellGrid cells(int layer, bool values) const { return cells(layer, values ? kValuePart : kKeyPart); }
  // Of its keys and values.
  bool is_float8(int layer) const { return estafet::is_float8(cache_->placement(layer, kKeyPart).part); }

 private:
  // Checks the pages that are new to the device, and gives them slots.
  void admit_pages(const Batch& batch);
  void upload_tables(const Batch& batch);
  void upload_states(const Batch& batch, int pool);
  void find_runs(const Batch& batch);

  CommandQueue& queue_;
  const DeviceCache* cache_ = nullptr;
  std::span<const BatchEntry> entries_;
  int token_count_ = 0;
  int output_count_ = 0;
  std::vector<TokenRun> all_runs_;
  std::vector<TokenRun> output_runs_;
  Global<const int32_t> tokens_;
  Global<const int32_t> positions_;
  Global<const int32_t> grid_positions_;
  std::array<int, 2> grid_sections_{};
  Global<const TokenPlace> places_;
  Global<const int32_t> output_rows_;
  Global<const StateRun> states_;
  int64_t epoch_ = 0;  // of the slots in the lists
  // By pool.
  std::vector<SequenceLists> page_lists_;
  std::vector<Global<const Global<const int32_t>>> tables_;
};

}  // namespace estafet::cuda
