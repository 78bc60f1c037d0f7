#pragma once

#include <vector>

#include "backend/tensor.h"
#include "base/dtype.h"

namespace estafet {

// Adds up * (down * input) to neighbouring sums of a linear, before any gate or activation. The sums are numbered as
// the rows of LinearSource::weights, one weight after another.
struct LowRankUpdate {
  int first = 0;
  TensorSource down;  // rank x inputs
  TensorSource up;    // sums x rank
};

struct LinearUpdates {
  const Linear* linear = nullptr;
  std::vector<LowRankUpdate> updates;  // in ascending order, and none overlaps another
};

// Backend::linear() applies it to the rows of each BatchEntry that names it. The input of a linear that it changes has
// a row for each of the step's tokens, or for each of its output rows. Its backend outlives it, and it may be
// destroyed once finish_step() has been called for the last step that names it.
class LoadedAdapter : public Loaded {};

}  // namespace estafet
