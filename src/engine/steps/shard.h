#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cache/paged_memory.h"
#include "engine/drafting/drafter.h"
#include "engine/steps/step_runner.h"
#include "transfer/cell_access.h"

namespace estafet {

// One rank's share of a model, with its share of the cache and of the staging pool. One thread runs steps, and any may
// copy cells. `staged` chooses the staging pool.
class Shard final : public CellAccess {
 public:
  // With no pages in `staging` there is no staging pool. Without a drafter there are no drafts.
  Shard(Model& model, const PageGeometry& geometry, const PageGeometry& staging, Drafter* drafter = nullptr);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  // As a StepRunner's. They also stage and draft what the step says.
  void load_adapter(const AdapterLoad& load) { runner_.load_adapter(load); }
  void launch(const Step& step, const LayerObserver& observer);
  void sample(const Step& step, const StepMasks& masks) { runner_.sample(step, masks); }
  std::vector<EntryResult> collect(const Step& step);
  std::shared_ptr<Event> record() { return model_.queue().record(); }

  const CacheLayout& layout() const override { return cache_.layout(); }
  void read_parcel(const CellSelection& cells, std::span<std::byte> parcel) override;
  void write_parcel(const CellSelection& cells, std::span<const std::byte> parcel) override;

  CacheMemory& cache() const { return cache_; }
  const CacheLayout& layout_of(bool staged) const { return staged ? staging_layout_ : layout(); }
  void copy_out(std::span<const CopyRun> runs, bool staged, std::byte* destination) const;
  void discard(bool staged, int pool, Range pages);

 private:
  void tell_of_ends(const Step& step);
  void add_drafts(const Step& step, std::span<EntryResult> results);

  Model& model_;
  Drafter* drafter_;
  CacheMemory& cache_;
  StepRunner runner_;
  CacheLayout staging_layout_;
  std::optional<PagedMemory> staging_;
};

}  // namespace estafet
