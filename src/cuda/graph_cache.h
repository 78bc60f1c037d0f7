#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "cuda/runtime.h"

namespace estafet::cuda {

// Finds a graph by the very launches that it would replace, arguments included. So a graph cannot be stale: when a
// buffer moves, the old graph is never found again.
class GraphCache {
 public:
  // Null the first time that it sees these launches, since many never come again. `key` is a hash of them.
  const Graph* find(uint64_t key, std::span<const Launch> launches, Stream& stream);

 private:
  struct Entry {
    std::vector<Launch> launches;
    std::unique_ptr<Graph> graph;
    int64_t last_use = 0;
  };

  std::unordered_map<uint64_t, Entry> entries_;
  int64_t uses_ = 0;
};

}  // namespace estafet::cuda
