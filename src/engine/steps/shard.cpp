#include "engine/steps/shard.h"

#include <algorithm>

#include "cache/host_copy.h"

namespace estafet {

Shard::Shard(Model& model, const PageGeometry& geometry, const PageGeometry& staging, Drafter* drafter)
    : model_(model), drafter_(drafter), cache_(model.allocate_cache(geometry)) {
  if (staging.pages == 0) return;
  // The engine's staging pool numbers its pools by the parts in layer order.
  std::vector<PartShare> shares = model.cache_parts();
  std::ranges::stable_sort(shares, {}, [](const PartShare& share) { return share.part.layer; });
  staging_layout_ = make_layout(shares, staging);
  staging_.emplace(staging_layout_);
}

std::vector<EntryResult> Shard::run(const Step& step, const LayerObserver& observer) {
  std::vector<EntryResult> results = run_step(model_, cache_, step, observer, [&] {
    for (const Staging& staging : step.staging) {
      cache_.stage(plan_staging(layout(), staging_layout_, staging), staging_.value().data());
    }
  });
  if (results.empty()) return results;
  if (drafter_ != nullptr) add_drafts(*drafter_, step, results);
  return results;
}

void Shard::read_parcel(const CellSelection& cells, std::span<std::byte> parcel) {
  cache_.copy_to_host(plan_packing({&layout(), cells.tables}, cells.slices), parcel.data());
}

void Shard::write_parcel(const CellSelection& cells, std::span<const std::byte> parcel) {
  cache_.copy_from_host(plan_unpacking({&layout(), cells.tables}, cells.slices), parcel.data());
}

void Shard::copy_out(std::span<const CopyRun> runs, bool staged, std::byte* destination) const {
  staged ? copy_runs(runs, staging_.value().data(), destination) : cache_.copy_to_host(runs, destination);
}

void Shard::discard(bool staged, int pool, Range pages) {
  staged ? staging_.value().discard(pool, pages) : cache_.discard(pool, pages);
}

}  // namespace estafet
