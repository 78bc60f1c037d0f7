#include "router/fleet/block_index.h"

namespace estafet::router {
namespace {

// About 40 MB.
constexpr int64_t kMaxIndexedBlocks = int64_t{1} << 20U;

}  // namespace

void BlockIndex::apply(const messaging::EventBatch& batch) {
  heard_ = true;
  if (batch.after_gap || size() > kMaxIndexedBlocks) {
    media_.clear();
    has_gap_ = true;
  }
  for (const BlockEvent& event : batch.events) {
    if (event.kind == BlockEvent::Kind::kCleared) {
      media_.clear();
      has_gap_ = false;
    }
    const unsigned medium = 1U << static_cast<unsigned>(event.medium);
    for (const uint64_t block : event.blocks) {
      unsigned& media = media_[block];
      media = event.kind == BlockEvent::Kind::kStored ? media | medium : media & ~medium;
      if (media == 0) media_.erase(block);
    }
  }
}

// A block's name covers all before it, and caches evict a prompt from its end, so the last one that is known decides.
int BlockIndex::cached_links(std::span<const uint64_t> links) const {
  int count = count_of(links);
  while (count > 0 && !media_.contains(links[count - 1])) --count;
  return count;
}

}  // namespace estafet::router
