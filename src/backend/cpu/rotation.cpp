#include "backend/cpu/rotation.h"

#include <cmath>

#include "base/error.h"

namespace estafet::cpu {

void Rotator::start_step(std::span<const int> positions) {
  positions_ = positions;
  tabulated_ = nullptr;
}

void Rotator::rotate(Machine& machine, const RopeFrequencies& rope, const NormWeights* norm, Tensor heads) {
  const int pairs = count_of(rope.inverse_frequencies);
  const int size = 2 * pairs;
  ESTAFET_CHECK(heads.rows == count_of(positions_) && heads.columns % size == 0);
  ESTAFET_CHECK(norm == nullptr || count_of(norm->gains) == size);
  if (tabulated_ != &rope) tabulate(machine.pool, rope);
  const Kernels& kernels = machine.kernels();
  const float* gains = norm != nullptr ? norm->gains.data() : nullptr;
  for_each_row(machine.pool, heads.rows, heads.columns, [&](int64_t row) {
    for (int column = 0; column < heads.columns; column += size) {
      float* head = heads.data + row * heads.stride + column;
      const float factor = norm != nullptr ? kernels.inverse_rms(head, size, norm->epsilon) : 1;
      kernels.rotate(head, pairs, factor, gains, &turns_[row * size]);
    }
  });
}

void Rotator::tabulate(ThreadPool& pool, const RopeFrequencies& rope) {
  const size_t pairs = rope.inverse_frequencies.size();
  turns_.resize(positions_.size() * 2 * pairs);
  pool.run(count_of(positions_), [&](int row, int /*thread*/) {
    float* turns = &turns_[row * pairs * 2];
    for (size_t i = 0; i < pairs; ++i) {
      // The angle is rounded to float32, as it was in training.
      const double angle = static_cast<float>(positions_[row]) * rope.inverse_frequencies[i];
      turns[i] = static_cast<float>(std::cos(angle)) * rope.scale;
      turns[pairs + i] = static_cast<float>(std::sin(angle)) * rope.scale;
    }
  });
  tabulated_ = &rope;
}

}  // namespace estafet::cpu
