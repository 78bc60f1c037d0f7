#pragma once

#include <chrono>

#include "base/hash.h"
#include "base/types.h"

namespace estafet {

// The same rolls for a seed with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(mix64(seed)) {}

  int between(int low, int high) { return low + static_cast<int>(mix64(state_++) % (high - low + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  Duration milliseconds(int most) { return std::chrono::milliseconds(between(0, most)); }

 private:
  uint64_t state_;
};

}  // namespace estafet
