#pragma once

#include <optional>
#include <unordered_set>
#include <vector>

#include "base/adapter.h"
#include "cache/block_event.h"
#include "cache/sequence_pages.h"

namespace estafet {

// Tells a sink which whole blocks of the pool that keeps all rows are cached. Without a sink it does nothing.
class BlockJournal {
 public:
  BlockJournal(PagePools& pools, BlockEventSink sink);
  BlockJournal(const BlockJournal&) = delete;
  BlockJournal& operator=(const BlockJournal&) = delete;
  ~BlockJournal() { pools_.watch({}); }

  // After the sequence has retired a chunk that began there. `adapter` is null for the base model.
  void on_computed(const SequencePages& sequence, int chunk_begin, const Adapter* adapter);
  // Before the pools unpublish everything.
  void on_cleared();
  void on_host_block(uint64_t block, BlockEvent::Kind kind);
  // Sends all since the last call as one batch.
  void flush();

 private:
  void note(BlockEvent::Kind kind, BlockEvent::Medium medium, uint64_t block);

  PagePools& pools_;
  BlockEventSink sink_;
  std::optional<int> pool_;
  std::unordered_set<uint64_t> in_pages_;
  std::unordered_set<uint64_t> in_host_;
  std::vector<BlockEvent> batch_;
};

}  // namespace estafet
