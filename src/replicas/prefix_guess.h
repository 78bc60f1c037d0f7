#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/recent_map.h"
#include "engine/request.h"

namespace estafet {

// One key for each whole block of the prompt, which covers the salt and everything up to the block's end.
std::vector<uint64_t> prefix_keys(const Request& request, int block_size);

// What a rank's prefix cache is likely to hold, judging by the prompts that it was sent. A wrong guess costs time and
// never changes an answer.
class PrefixGuess {
 public:
  int matching_blocks(std::span<const uint64_t> keys) const;
  void remember(std::span<const uint64_t> keys, size_t capacity);
  void clear() { blocks_.clear(); }

 private:
  RecentMap<bool> blocks_{0};
};

}  // namespace estafet
