#include "backend/cpu/rotation.h"

#include <cmath>

#include "backend/cpu/host_values.h"
#include "backend/rope_axis.h"
#include "base/error.h"

namespace estafet::cpu {
namespace {

int pairs_turned(const Rotation& rotation) {
  const auto* rope = static_cast<const RopeFrequencies*>(rotation.rope);
  return rope != nullptr ? count_of(rope->inverse_frequencies) : 0;
}

float factor_at(const Temperature& temperature, int position) {
  const int periods = (position + temperature.offset) / temperature.period;
  return static_cast<float>(1 + temperature.growth * std::log1p(periods));
}

}  // namespace

void RopeFrequencies::tabulate(int position, float* turns) const {
  for (int pair = 0; pair < count_of(inverse_frequencies); ++pair) tabulate_pair(pair, position, turns);
}

void RopeFrequencies::tabulate(const RopeGrid& grid, int row, float* turns) const {
  for (int pair = 0; pair < count_of(inverse_frequencies); ++pair) {
    const int axis = rope_axis(pair, grid.sections[0], grid.sections[1]);
    tabulate_pair(pair, grid.positions[row * RopeGrid::kAxes + axis], turns);
  }
}

void RopeFrequencies::tabulate_pair(int pair, int position, float* turns) const {
  // The angle is rounded to float32, as it was in training.
  const double angle = static_cast<float>(position) * inverse_frequencies[pair];
  turns[pair] = static_cast<float>(std::cos(angle)) * scale;
  turns[inverse_frequencies.size() + pair] = static_cast<float>(std::sin(angle)) * scale;
}

void rotate_head(const Kernels& kernels, const Rotation& rotation, const float* turns, float* head) {
  if (rotation.norm != nullptr) static_cast<const NormWeights*>(rotation.norm)->apply(kernels, head, head);
  const int64_t pairs = pairs_turned(rotation);
  float* turned = head + rotation.first;
  if (!rotation.interleaved && !rotation.backwards) {
    kernels.rotate(turned, static_cast<int>(pairs), turns);
    return;
  }
  for (int64_t pair = 0; pair < pairs; ++pair) {
    float& x = turned[rotation.interleaved ? 2 * pair : pair];
    float& y = turned[rotation.interleaved ? 2 * pair + 1 : pairs + pair];
    const float sine = rotation.backwards ? -turns[pairs + pair] : turns[pairs + pair];
    const float old_x = x;
    x = x * turns[pair] - y * sine;
    y = y * turns[pair] + old_x * sine;
  }
}

bool BoundRotation::changes_nothing() const {
  return rotation.rope == nullptr && rotation.norm == nullptr && rotation.temperature.growth == 0;
}

void BoundRotation::apply(int row, Range columns) const {
  const int64_t token = tokens != nullptr ? tokens[row] : row;
  const float* own_turns = turns + token * 2 * pairs_turned(rotation);
  float* values = heads.row(row) + columns.begin;
  for (int column = 0; column < columns.size(); column += rotation.head_size) {
    rotate_head(kernels, rotation, own_turns, values + column);
  }
  if (rotation.temperature.growth == 0) return;
  const float factor = factor_at(rotation.temperature, positions[token]);
  kernels.scale(values, columns.size(), factor, nullptr, values, /*accumulate=*/false);
}

void Rotator::start_step(std::span<const int> positions, std::span<const int> output_rows, const RopeGrid& grid) {
  ESTAFET_CHECK(grid.positions.empty() || grid.positions.size() == RopeGrid::kAxes * positions.size());
  grid_ = grid.positions.empty() ? nullptr : &grid;
  positions_ = positions;
  output_rows_ = output_rows;
  for (auto& [rope, turns] : turns_) turns.clear();
}

BoundRotation Rotator::bind(Machine& machine, const Rotation& rotation, Tensor heads) {
  const auto* rope = static_cast<const RopeFrequencies*>(rotation.rope);
  const auto* norm = static_cast<const NormWeights*>(rotation.norm);
  const int size = rotation.head_size;
  const int pairs = pairs_turned(rotation);
  const bool all = rotation.rows == Rows::kAll;
  ESTAFET_CHECK(heads.rows == count_of(all ? positions_ : output_rows_));
  ESTAFET_CHECK(heads.columns % size == 0 && rotation.first + 2 * pairs <= size);
  ESTAFET_CHECK(norm == nullptr || count_of(norm->gains) == size);
  const float* turns = rope != nullptr ? turns_of(machine.pool, *rope) : nullptr;
  return {machine.kernels(), rotation, heads, turns, positions_, all ? nullptr : output_rows_.data()};
}

void Rotator::rotate(Machine& machine, const Rotation& rotation, Tensor heads) {
  const BoundRotation bound = bind(machine, rotation, heads);
  if (bound.changes_nothing()) return;
  for_each_row(machine.pool, heads.rows, heads.columns, [&](int row) { bound.apply(row, {0, heads.columns}); });
}

const float* Rotator::turns_of(ThreadPool& pool, const RopeFrequencies& rope) {
  std::vector<float>& turns = turns_[&rope];
  if (turns.empty()) {
    const size_t size = 2 * rope.inverse_frequencies.size();
    turns.resize(positions_.size() * size);
    pool.run(count_of(positions_), [&](int row, int /*thread*/) {
      if (grid_ != nullptr) {
        rope.tabulate(*grid_, row, &turns[row * size]);
      } else {
        rope.tabulate(positions_[row], &turns[row * size]);
      }
    });
  }
  return turns.data();
}

}  // namespace estafet::cpu
