#include "backend/cpu/linear/error_feedback.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "backend/linear.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/thread_pool.h"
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

// A guess at each input's mean square, from weights alone: 1 for an ordinary input, and at most 1,000. It is the same
// on every machine and for any number of threads.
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

using GroupValues = std::array<double, kShortGroupTerms>;

// Error that is steered away from some inputs goes to the rest, whose squared errors grow by about the energies'
// geometric mean. With that held to 2, a wrong guess does little harm.
void limit_contrast(GroupValues& energies) {
  constexpr auto kLargestProduct = static_cast<double>(uint64_t{1} << kShortGroupTerms);
  while (std::accumulate(energies.begin(), energies.end(), 1.0, std::multiplies()) > kLargestProduct) {
    for (double& energy : energies) energy = std::sqrt(energy);
  }
}

// The shares that leave the least error in the product are the multipliers of Gaussian elimination on the inverse of
// the mixed inputs' covariance, as in GPTQ. For independent inputs, entry (i, j) of that inverse is entry i XOR j of
// the Hadamard transform of the inverse energies.
GroupFeedback feedback_for(const GroupValues& energies) {
  GroupValues transformed{};
  for (unsigned input = 0; input < kShortGroupTerms; ++input) {
    const double inverse = 1 / energies[input];
    for (unsigned term = 0; term < kShortGroupTerms; ++term) {
      transformed[term] += std::popcount(input & term) % 2 == 0 ? inverse : -inverse;
    }
  }
  std::array<GroupValues, kShortGroupTerms> rows{};
  for (unsigned row = 0; row < kShortGroupTerms; ++row) {
    for (unsigned column = row; column < kShortGroupTerms; ++column) rows[row][column] = transformed[row ^ column];
  }
  GroupFeedback feedback{};
  float* next = feedback.data();
  for (int term = 0; term < kShortGroupTerms; ++term) {
    for (int later = term + 1; later < kShortGroupTerms; ++later) {
      const double share = rows[term][later] / rows[term][term];
      *next++ = static_cast<float>(share);
      for (int column = later; column < kShortGroupTerms; ++column) rows[later][column] -= share * rows[term][column];
    }
  }
  return feedback;
}

}  // namespace

std::vector<GroupFeedback> plan_error_feedback(const InputClues& clues, Quantization rounding, int inputs,
                                               ThreadPool& pool) {
  if (rounding != Quantization::kInt4 || (!clues.reader && clues.writers.empty())) return {};
  std::vector<double> energies = guess_input_energies(clues, inputs, pool);
  std::vector<GroupFeedback> plan(ceil_div(inputs, kShortGroupTerms));
  energies.resize(plan.size() * kShortGroupTerms, 1);
  pool.run(count_of(plan), [&](int group, int /*thread*/) {
    GroupValues own{};
    std::copy_n(&energies[group * own.size()], own.size(), own.begin());
    limit_contrast(own);
    plan[group] = feedback_for(own);
  });
  return plan;
}

}  // namespace estafet::cpu
