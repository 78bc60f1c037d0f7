#include "backend/cpu/linear/input_energies.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/source_reading.h"
#include "base/types.h"

namespace estafet::cpu {
namespace {

constexpr int kRowsOfATask = 16;
constexpr int64_t kSampledRows = 256;
constexpr double kLargestEnergy = 1000;

float square_of(uint16_t bits) { return bfloat16_to_float(bits) * bfloat16_to_float(bits); }

// Zero unless it is finite.
float row_energy(std::span<const uint16_t> row) {
  // Separate sums, which the compiler may keep in vectors without changing their order.
  std::array<float, 16> sums{};
  for (; row.size() >= sums.size(); row = row.subspan(sums.size())) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += square_of(row[lane]);
  }
  for (const uint16_t bits : row) sums[0] += square_of(bits);
  const float total = std::accumulate(sums.begin(), sums.end(), 0.0F);
  return std::isfinite(total) ? total : 0;
}

std::vector<double> row_energies(const TensorSource& matrix, ThreadPool& pool) {
  std::vector<double> energies(matrix.rows);
  pool.run(ceil_div(count_of(energies), kRowsOfATask), [&](int task, int /*thread*/) {
    const int first = task * kRowsOfATask;
    const int count = std::min(kRowsOfATask, count_of(energies) - first);
    const std::vector<uint16_t> rows = read_as_bfloat16(matrix, first, count);
    for (int row = 0; row < count; ++row) {
      energies[first + row] = row_energy(std::span(rows).subspan(row * matrix.columns, matrix.columns));
    }
  });
  return energies;
}

// Over evenly spaced rows. Each counts alike, or a few large ones would decide.
std::vector<double> column_energies(const TensorSource& matrix, ThreadPool& pool) {
  const auto samples = static_cast<int>(std::min(kSampledRows, matrix.rows));
  std::vector<std::vector<float>> sums(ceil_div(samples, kRowsOfATask));
  pool.run(count_of(sums), [&](int task, int /*thread*/) {
    std::vector<float>& own = sums[task];
    own.resize(matrix.columns);
    for (int sample = task * kRowsOfATask; sample < std::min(samples, (task + 1) * kRowsOfATask); ++sample) {
      const std::vector<uint16_t> row = read_as_bfloat16(matrix, sample * matrix.rows / samples, 1);
      const float energy = row_energy(row);
      if (energy == 0) continue;
      const float inverse = 1 / energy;
      for (size_t column = 0; column < row.size(); ++column) own[column] += square_of(row[column]) * inverse;
    }
  });
  std::vector<double> energies(matrix.columns);
  for (const std::vector<float>& own : sums) std::ranges::transform(energies, own, energies.begin(), std::plus());
  return energies;
}

// If most are zero, the rest say nothing, and all count as ordinary.
std::vector<double> over_median(std::vector<double> values) {
  std::vector<double> sorted = values;
  const auto middle = sorted.begin() + (count_of(sorted) - 1) / 2;
  std::ranges::nth_element(sorted, middle);
  for (double& value : values) value = *middle > 0 ? value / *middle : 1;
  return values;
}

}  // namespace

// The power and the two weights were fitted to SmolLM2's activations. Doubling a weight changes little.
std::vector<double> guess_input_energies(const InputClues& clues, int inputs, ThreadPool& pool) {
  std::vector<double> energies(inputs, 1);
  if (clues.reader) {
    ESTAFET_CHECK(clues.reader->columns == inputs);
    const std::vector<double> columns = over_median(column_energies(*clues.reader, pool));
    for (int input = 0; input < inputs; ++input) {
      const double square = columns[input] * columns[input];
      // Training leaves no column empty, so such a one is padding or was pruned.
      if (square > 0) energies[input] += 0.5 / std::max(square * square, 1e-9);
    }
  }
  if (!clues.writers.empty()) {
    std::vector<double> products(inputs, 1);
    for (const TensorSource& writer : clues.writers) {
      ESTAFET_CHECK(writer.rows == inputs);
      std::ranges::transform(products, row_energies(writer, pool), products.begin(), std::multiplies());
    }
    products = over_median(std::move(products));
    for (int input = 0; input < inputs; ++input) energies[input] += 0.25 * products[input];
  }
  energies = over_median(std::move(energies));
  for (double& energy : energies) energy = std::clamp(energy, 1.0, kLargestEnergy);
  return energies;
}

}  // namespace estafet::cpu
