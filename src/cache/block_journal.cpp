#include "cache/block_journal.h"

#include <algorithm>
#include <utility>

namespace estafet {

BlockJournal::BlockJournal(PagePools& pools, BlockEventSink sink) : pools_(pools), sink_(std::move(sink)) {
  if (!sink_) return;
  pool_ = pools.layout().pool_of(Retention::kAll);
  pools.watch([this](int pool, const PrefixHash& key) {
    if (pool != pool_ || in_pages_.erase(key.low) == 0) return;
    note(BlockEvent::Kind::kRemoved, BlockEvent::Medium::kPages, key.low);
  });
}

// A prompt's blocks are checked from the first, since a load may have brought some that no chunk computed.
void BlockJournal::on_computed(const SequencePages& sequence, int chunk_begin, const Adapter* adapter) {
  if (!pool_ || sequence.use().scope != 0) return;
  const int size = pools_.layout().block_size;
  const TokenChain& chain = sequence.chain();
  if (sequence.computed() / size == chunk_begin / size && chunk_begin >= sequence.use().prompt_length) return;
  const int open_block = chunk_begin / size * size;
  const int first =
      in_pages_.contains(chain.hash(open_block).low) && chunk_begin >= sequence.use().prompt_length ? open_block : 0;
  bool follows = false;
  for (int begin = first; begin + size <= sequence.computed(); begin += size) {
    const PrefixHash hash = chain.hash(begin + size);
    const bool is_new = pools_.find(*pool_, hash) != kNoPage && in_pages_.insert(hash.low).second;
    if (!std::exchange(follows, is_new) && is_new) {
      batch_.push_back({.block_size = size, .parent = begin > 0 ? std::optional(chain.hash(begin).low) : std::nullopt});
    }
    if (!is_new) continue;
    BlockEvent& event = batch_.back();
    if (adapter != nullptr) {
      event.adapter_name = adapter->name;
      event.adapter_number = adapter->number;
    }
    event.blocks.push_back(hash.low);
    event.tokens.insert(event.tokens.end(), chain.tokens().begin() + begin, chain.tokens().begin() + begin + size);
  }
}

// The event stands for every medium, and the host tier is not cleared.
void BlockJournal::on_cleared() {
  if (!sink_) return;
  in_pages_.clear();
  batch_.push_back({.kind = BlockEvent::Kind::kCleared});
  for (const uint64_t block : in_host_) note(BlockEvent::Kind::kStored, BlockEvent::Medium::kHost, block);
}

void BlockJournal::on_host_block(uint64_t block, BlockEvent::Kind kind) {
  if (!sink_) return;
  if (kind == BlockEvent::Kind::kStored) {
    in_host_.insert(block);
  } else {
    in_host_.erase(block);
  }
  note(kind, BlockEvent::Medium::kHost, block);
}

void BlockJournal::flush() {
  if (!batch_.empty()) sink_(std::exchange(batch_, {}));
}

void BlockJournal::note(BlockEvent::Kind kind, BlockEvent::Medium medium, uint64_t block) {
  if (batch_.empty() || batch_.back().kind != kind || batch_.back().medium != medium) {
    batch_.push_back({.kind = kind, .medium = medium, .block_size = pools_.layout().block_size});
  }
  batch_.back().blocks.push_back(block);
}

}  // namespace estafet
