#include "cuda/graph_cache.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace estafet::cuda {

const Graph* GraphCache::find(uint64_t key, std::span<const Launch> launches, Stream& stream) {
  constexpr size_t kMostGraphs = 128;
  static_assert(std::has_unique_object_representations_v<Launch>);
  Entry& entry = entries_[key];
  entry.last_use = ++uses_;
  if (entry.launches.size() == launches.size() &&
      std::memcmp(entry.launches.data(), launches.data(), launches.size_bytes()) == 0) {
    if (!entry.graph) entry.graph = stream.capture(launches);
    return entry.graph.get();
  }
  entry.launches.assign(launches.begin(), launches.end());
  entry.graph.reset();
  if (entries_.size() > kMostGraphs) {
    entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& each) { return each.second.last_use; }));
  }
  return nullptr;
}

}  // namespace estafet::cuda
