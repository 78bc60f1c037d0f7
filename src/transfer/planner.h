#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/copy_run.h"
#include "cache/layout.h"

namespace estafet {

// One sequence's cells on one rank.
struct CacheView {
  const CacheLayout* layout = nullptr;
  std::span<const PageTable> tables;  // by pool
};

// Some rows of one part. Every function here aborts on a slice that its layout or page tables do not cover, so check a
// peer's slices first.
struct Slice {
  int placement = 0;  // index in a layout's placements
  Range rows;
  Range heads;  // empty for all that the placement holds

  Range heads_in(const Placement& held) const { return heads.empty() ? held.heads : heads; }
  bool operator==(const Slice&) const = default;
};

// Some heads of one part.
struct PartHeads {
  int layer = 0;
  std::string name;
  Range heads;
};

// For each of the layout's parts, the rows that take a cache from `tokens.begin` tokens to `tokens.end`.
// Parts that need no row are left out.
std::vector<Slice> missing_slices(const CacheLayout& layout, Range tokens);

// Throws kUnsupported, naming the part and the difference, unless `sources` together hold every cell of
// `destination` in the same form.
void check_pairing(std::span<const CacheLayout* const> sources, const CacheLayout& destination);

// By source, the heads that `destination` takes from it. It throws as check_pairing does.
std::vector<std::vector<PartHeads>> choose_sources(std::span<const CacheLayout* const> sources,
                                                   const CacheLayout& destination);

// The same memory with only these heads, in their order. Nothing, if it lacks any of them.
std::optional<CacheLayout> narrow_layout(const CacheLayout& layout, std::span<const PartHeads> wanted);

// The copies that fill `slices` of `destination`, by source. Each cell comes from exactly one holder.
// The layouts must pass check_pairing.
std::vector<std::vector<CopyRun>> plan_copies(std::span<const CacheView> sources, const CacheView& destination,
                                              std::span<const Slice> slices);

// What must be zeroed so that the pages which receive `slices` keep no stale byte: their rows that are not live yet,
// and those that a window has left behind. It touches no cell of `slices`, so it may run before or after the copies.
// `slices` is the whole of missing_slices, for a cached prefix that ends on a page edge and is not in a ring.
std::vector<ZeroRun> plan_zeroing(const CacheView& destination, std::span<const Slice> slices);

// What must be zeroed in place of receiving `slices`.
std::vector<ZeroRun> plan_blanking(const CacheView& destination, std::span<const Slice> slices);

// A parcel holds `slices` of a layout back to back, each head by head, in a form that depends on no page size
// or axis order. It is what travels between instances.
int64_t parcel_bytes(const CacheLayout& layout, std::span<const Slice> slices);
std::vector<CopyRun> plan_packing(const CacheView& source, std::span<const Slice> slices);
std::vector<CopyRun> plan_unpacking(const CacheView& destination, std::span<const Slice> slices);

}  // namespace estafet
