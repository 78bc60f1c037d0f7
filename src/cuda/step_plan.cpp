#include "cuda/step_plan.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace estafet::cuda {

void StepPlan::start(const Batch& batch, const DeviceCache* cache) {
  constexpr auto kSteady = CommandQueue::Upload::kSteady;
  cache_ = cache;
  entries_ = batch.entries;
  token_count_ = count_of(batch.tokens);
  output_count_ = count_of(batch.output_rows);
  find_runs(batch);
  std::vector<int32_t> positions;
  std::vector<TokenPlace> places;
  for (const TokenRun& run : all_runs_) {
    for (int position = run.position; position < run.position + run.count; ++position) {
      positions.push_back(position);
      places.push_back({.entry = run.entry});
    }
    // Attention reads whole cells, so the step that writes a cell's first token zeroes the places after its last.
    const int last = run.position + run.count - 1;
    if (last - last % kCellTokens >= run.position) places.back().zeroed_after = kCellTokens - 1 - last % kCellTokens;
  }
  ESTAFET_CHECK(count_of(positions) == token_count_);
  tokens_ = queue_.upload<int32_t>(batch.tokens, kSteady);
  positions_ = queue_.upload<int32_t>(positions, kSteady);
  grid_positions_ = queue_.upload<int32_t>(batch.rope_grid.positions, kSteady);
  grid_sections_ = batch.rope_grid.sections;
  places_ = queue_.upload<TokenPlace>(places, kSteady);
  output_rows_ = queue_.upload<int32_t>(batch.output_rows, kSteady);
  if (cache_ != nullptr) upload_tables(batch);
}

void StepPlan::follow_rope_grid(RopeTableArguments& arguments) const {
  if (!grid_positions_) return;
  arguments.positions = grid_positions_;
  arguments.axes = RopeGrid::kAxes;
  arguments.row_section = grid_sections_[0];
  arguments.column_section = grid_sections_[1];
}

CellGrid StepPlan::cells(int layer, std::string_view name) const {
  ESTAFET_CHECK(cache_ != nullptr);
  const Placement& placement = cache_->placement(layer, name);
  CellGrid grid = cache_->grid(placement);
  grid.tables = tables_[placement.pool];
  return grid;
}

void StepPlan::admit_pages(const Batch& batch) {
  const CacheLayout& layout = cache_->layout();
  while (page_lists_.size() < layout.pools.size()) page_lists_.emplace_back(queue_.device());
  std::vector<PoolPage> pages;
  for (int pool = 0; pool < count_of(layout.pools); ++pool) {
    page_lists_[pool].start_step();
    for (const BatchEntry& entry : batch.entries) {
      const int known = page_lists_[pool].known(entry.sequence, entry.kept_pages);
      check_pages(layout, pool, entry, known);
      if (layout.pools[pool].retention == Retention::kState) {
        if (entry.position > 0) pages.push_back({pool, entry.state});
        for (const StateSave& save : entry.saves) pages.push_back({pool, save.page});
        continue;
      }
      const int end = ceil_div(entry.position + entry.count, layout.block_size);
      for (int index = std::max(known, layout.live_pages(pool, entry.position).begin); index < end; ++index) {
        pages.push_back({pool, entry.tables[pool][index]});
      }
    }
  }
  cache_->memory().admit(std::move(pages));
  if (std::exchange(epoch_, cache_->memory().epoch()) == cache_->memory().epoch()) return;
  for (SequenceLists& lists : page_lists_) lists.forget();
}

void StepPlan::upload_tables(const Batch& batch) {
  admit_pages(batch);
  const CacheLayout& layout = cache_->layout();
  tables_.clear();
  std::vector<DeviceRun> patches;
  std::vector<Global<const int32_t>> tables;
  for (int pool = 0; pool < count_of(layout.pools); ++pool) {
    if (layout.pools[pool].retention == Retention::kState) {
      upload_states(batch, pool);
      tables_.emplace_back();
      continue;
    }
    SequenceLists& lists = page_lists_[pool];
    const auto to_slots = [&](std::span<PageId> pages) { cache_->memory().to_slots(pool, pages); };
    tables.clear();
    for (const BatchEntry& entry : batch.entries) {
      const auto table = std::span(entry.tables[pool]).first(ceil_div(entry.position + entry.count, layout.block_size));
      tables.push_back(lists.update(entry.sequence, table, entry.kept_pages, queue_, patches, to_slots));
    }
    tables_.push_back(queue_.upload<Global<const int32_t>>(tables, CommandQueue::Upload::kSteady));
  }
  queue_.copy(patches);
}

// The saves are behind a pointer, so that a step with a snapshot more replays the same graph.
void StepPlan::upload_states(const Batch& batch, int pool) {
  const auto slot_of = [&](PageId page) {
    cache_->memory().to_slots(pool, {&page, 1});
    return page;
  };
  std::vector<StateRun> states;
  states.reserve(all_runs_.size());
  for (const TokenRun& run : all_runs_) {
    const BatchEntry& entry = batch.entries[run.entry];
    std::vector<SavedState> saves(entry.saves.size());
    std::ranges::transform(entry.saves, saves.begin(), [&](const StateSave& save) {
      return SavedState{save.tokens - run.position, slot_of(save.page)};
    });
    states.push_back({queue_.upload<SavedState>(saves, CommandQueue::Upload::kVarying), count_of(saves),
                      slot_of(entry.state), run.row, run.position});
  }
  states_ = queue_.upload<StateRun>(states, CommandQueue::Upload::kSteady);
}

void StepPlan::find_runs(const Batch& batch) {
  all_runs_.clear();
  output_runs_.clear();
  int row = 0;
  int output = 0;
  for (const BatchEntry& entry : batch.entries) {
    ESTAFET_CHECK(entry.count > 0);
    const int index = count_of(all_runs_);
    all_runs_.push_back({index, row, entry.position, entry.count});
    for (; output < output_count_ && batch.output_rows[output] < row + entry.count; ++output) {
      const int position = entry.position + batch.output_rows[output] - row;
      TokenRun* last = output_runs_.empty() ? nullptr : &output_runs_.back();
      if (last != nullptr && last->entry == index && last->position + last->count == position) {
        ++last->count;
      } else {
        output_runs_.push_back({index, output, position, 1});
      }
    }
    row += entry.count;
  }
  ESTAFET_CHECK(output == output_count_);
}

}  // namespace estafet::cuda
