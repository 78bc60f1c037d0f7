#pragma once

#include <cstdint>

#include "cuda/kernels/global.h"

namespace estafet::cuda {

// The state after so many of a run's tokens goes to this page.
struct SavedState {
  int32_t tokens = 0;
  int32_t page = 0;
};

// One entry of a step, for the kernels that have a state. The last save is after all its tokens, and it alone may go to
// the page that they start from.
struct StateRun {
  Global<const SavedState> saves;
  int32_t save_count = 0;
  int32_t page = 0;  // not at position 0, where the state is zero
  int32_t row = 0;
  int32_t position = 0;
};

}  // namespace estafet::cuda
