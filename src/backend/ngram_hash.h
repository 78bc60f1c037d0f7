#pragma once

#include <cstdint>

namespace estafet {

inline constexpr int kLongestNgram = 16;

// How one head of an n-gram embedding finds a token's row. The CPU and a GPU's kernels both call it.
struct NgramHash {
  uint64_t multipliers[kLongestNgram] = {};  // by how far back a token is
  int32_t length = 0;
  int32_t end_token = 0;  // stands in for every token before it
  int32_t first_row = 0;
  int32_t rows = 0;

  // recent[back] is the id of the token so far back, less the end token's.
  template <typename Recent>
  constexpr int32_t row_of(const Recent& recent) const {
    uint64_t hash = 0;
    bool ended = false;
    for (int back = 0; back < length; ++back) {
      const auto offset = static_cast<int64_t>(recent[back]);
      ended = ended || (back > 0 && offset == 0);
      hash ^= static_cast<uint64_t>(end_token + (ended ? 0 : offset)) * multipliers[back];
    }
    return first_row + static_cast<int32_t>(hash % static_cast<uint64_t>(rows));
  }
};

}  // namespace estafet
