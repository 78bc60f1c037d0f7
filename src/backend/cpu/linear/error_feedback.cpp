#include "backend/cpu/linear/error_feedback.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "backend/cpu/linear/input_energies.h"
#include "base/types.h"

namespace estafet::cpu {
namespace {

using GroupValues = std::array<double, kShortGroupTerms>;

// What is kept from some inputs goes to the rest, whose squared errors grow by about the energies' geometric mean.
// With that held to 2, a wrong guess does little harm.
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
