#pragma once

#include "base/collective.h"
#include "cache/part.h"

namespace estafet {

// One of several equal parties.
struct Place {
  int index = 0;
  int count = 1;

  // The shares of all places differ by at most one, and lie in their order.
  Range share_of(int total) const {
    const auto edge = [&](int64_t place) { return static_cast<int>(total * place / count); };
    return {edge(index), edge(index + 1)};
  }
};

// Which part of a model a rank holds. Ranks divide outputs and never sums, so every layout gives the same bits.
struct Sharding {
  Place tensor;  // of each layer's heads and columns
  Place stage;   // of the layers
  Place expert;  // of each layer's experts, whole, over data x tensor ranks. With one place they divide as tensors do
};

// How a rank reaches the others. Each is null where there are none, and outlives the model.
struct Peers {
  Collective* tensor = nullptr;
  Collective* expert = nullptr;
  Pipe* previous_stage = nullptr;
  Pipe* next_stage = nullptr;
};

}  // namespace estafet
