#include "backend/cpu/rotation.h"

#include <cmath>

#include "backend/cpu/weights.h"
#include "base/error.h"

namespace estafet::cpu {

void RopeFrequencies::tabulate(int position, float* turns) const {
  const size_t pairs = inverse_frequencies.size();
  for (size_t i = 0; i < pairs; ++i) {
    // The angle is rounded to float32, as it was in training.
    const double angle = static_cast<float>(position) * inverse_frequencies[i];
    turns[i] = static_cast<float>(std::cos(angle)) * scale;
    turns[pairs + i] = static_cast<float>(std::sin(angle)) * scale;
  }
}

void Rotator::start_step(std::span<const int> positions) {
  positions_ = positions;
  for (auto& [rope, turns] : turns_) turns.clear();
}

void Rotator::rotate(Machine& machine, const Rotation& rotation, Tensor heads) {
  const auto* rope = static_cast<const RopeFrequencies*>(rotation.rope);
  const auto* norm = static_cast<const NormWeights*>(rotation.norm);
  const int size = rotation.head_size;
  const int pairs = rope != nullptr ? count_of(rope->inverse_frequencies) : 0;
  ESTAFET_CHECK(heads.rows == count_of(positions_) && heads.columns % size == 0 && rotation.first + 2 * pairs <= size);
  ESTAFET_CHECK(norm == nullptr || count_of(norm->gains) == size);
  if (rope == nullptr && norm == nullptr) return;
  const float* turns = rope != nullptr ? turns_of(machine.pool, *rope) : nullptr;
  const Kernels& kernels = machine.kernels();
  for_each_row(machine.pool, heads.rows, heads.columns, [&](int64_t row) {
    for (int column = 0; column < heads.columns; column += size) {
      float* head = heads.data + row * heads.stride + column;
      if (norm != nullptr) {
        kernels.scale(head, size, kernels.inverse_rms(head, size, norm->epsilon), norm->gains.data(), head, false);
      }
      kernels.rotate(head + rotation.first, pairs, turns + row * 2 * pairs);
    }
  });
}

const float* Rotator::turns_of(ThreadPool& pool, const RopeFrequencies& rope) {
  std::vector<float>& turns = turns_[&rope];
  if (turns.empty()) {
    const size_t size = 2 * rope.inverse_frequencies.size();
    turns.resize(positions_.size() * size);
    pool.run(count_of(positions_),
             [&](int row, int /*thread*/) { rope.tabulate(positions_[row], &turns[row * size]); });
  }
  return turns.data();
}

}  // namespace estafet::cpu
