#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/weights.h"
#include "backend/cpu/workspace.h"

namespace estafet::cpu {

struct RopeFrequencies final : Rope {
  std::vector<float> inverse_frequencies;
  float scale = 1;
};

// Applies rotary embeddings, and keeps a step's cosines and sines from one layer to the next.
class Rotator {
 public:
  void start_step(std::span<const int> positions);
  // `norm` may be null.
  void rotate(Machine& machine, const RopeFrequencies& rope, const NormWeights* norm, Tensor heads);

 private:
  void tabulate(ThreadPool& pool, const RopeFrequencies& rope);

  std::span<const int> positions_;
  const RopeFrequencies* tabulated_ = nullptr;
  std::vector<float> turns_;  // for each row: the cosines, then the sines
};

}  // namespace estafet::cpu
