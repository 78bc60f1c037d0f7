#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>

#include "messaging/event_subscriber.h"

namespace estafet::router {

// The blocks that one rank of an instance caches, by its KV events.
class BlockIndex {
 public:
  void apply(const messaging::EventBatch& batch);

  // Whether it has heard of everything that the rank caches.
  bool is_complete() const { return heard_ && !has_gap_; }
  int64_t size() const { return std::ssize(media_); }
  // How many of a prompt's links are cached.
  int cached_links(std::span<const uint64_t> links) const;

 private:
  std::unordered_map<uint64_t, unsigned> media_;  // a bit for each that has the block
  bool heard_ = false;
  bool has_gap_ = false;
};

}  // namespace estafet::router
