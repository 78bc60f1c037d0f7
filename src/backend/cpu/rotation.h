#pragma once

#include <map>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/machine/machine.h"

namespace estafet::cpu {

struct RopeFrequencies final : Rope {
  std::vector<float> inverse_frequencies;
  float scale = 1;

  // Writes the cosines, then the sines.
  void tabulate(int position, float* turns) const;
  void tabulate(const RopeGrid& grid, int row, float* turns) const;

 private:
  void tabulate_pair(int pair, int position, float* turns) const;
};

// `turns` is from the rotation's rope, if it has one.
void rotate_head(const Kernels& kernels, const Rotation& rotation, const float* turns, float* head);

// A rotation of one tensor in one step, which any threads may apply piece by piece.
struct BoundRotation {
  const Kernels& kernels;
  const Rotation& rotation;
  Tensor heads;
  const float* turns;
  std::span<const int> positions;
  const int* tokens;  // of each row; null if the rows are all of the step's tokens

  bool changes_nothing() const;
  // `columns` are whole heads.
  void apply(int row, Range columns) const;
};

// Applies rotary embeddings, and keeps a step's cosines and sines from one layer to the next.
class Rotator {
 public:
  void start_step(std::span<const int> positions, std::span<const int> output_rows, const RopeGrid& grid);
  BoundRotation bind(Machine& machine, const Rotation& rotation, Tensor heads);
  void rotate(Machine& machine, const Rotation& rotation, Tensor heads);

 private:
  const float* turns_of(ThreadPool& pool, const RopeFrequencies& rope);

  std::span<const int> positions_;
  std::span<const int> output_rows_;
  const RopeGrid* grid_ = nullptr;                              // null if the step has none
  std::map<const RopeFrequencies*, std::vector<float>> turns_;  // row by row; empty until the step needs them
};

}  // namespace estafet::cpu
