#pragma once

#include <algorithm>
#include <cstdint>

namespace estafet::grammar {

// How many characters, items or members there may be.
struct Counts {
  static constexpr int64_t kUnbounded = int64_t{1} << 40U;

  int64_t lowest = 0;
  int64_t highest = kUnbounded;

  bool is_bounded() const { return highest < kUnbounded; }
  bool is_empty() const { return lowest > highest; }
  bool holds(int64_t count) const { return lowest <= count && count <= highest; }
  void narrow(const Counts& other) { *this = {std::max(lowest, other.lowest), std::min(highest, other.highest)}; }
};

// Values are counted only up to here, which no list of distinct items reaches.
inline constexpr int64_t kManyValues = int64_t{1} << 20U;

constexpr int64_t at_most_many(int64_t values) { return std::min(values, kManyValues); }

}  // namespace estafet::grammar
