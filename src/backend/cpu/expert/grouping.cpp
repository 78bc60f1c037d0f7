#include "backend/cpu/expert/grouping.h"

#include <numeric>

#include "base/error.h"
#include "base/types.h"

namespace estafet::cpu {

HostGrouping::HostGrouping(Tensor experts, int count) : chosen(experts.columns), edges(count + 1) {
  ESTAFET_CHECK(experts.dtype == DType::kInt32);
  std::vector<int> numbers;
  numbers.reserve(int64_t{experts.rows} * experts.columns);
  for (int token = 0; token < experts.rows; ++token) {
    for (const int32_t number : std::span(experts.row<int32_t>(token), experts.columns)) {
      ESTAFET_CHECK(number >= 0 && number < count);
      ++edges[numbers.emplace_back(number) + 1];
    }
  }
  std::partial_sum(edges.begin(), edges.end(), edges.begin());

  std::vector<int> next = edges;
  tokens.resize(numbers.size());
  rows.resize(numbers.size());
  for (int choice = 0; choice < count_of(numbers); ++choice) {
    rows[choice] = next[numbers[choice]]++;
    tokens[rows[choice]] = choice / experts.columns;
  }
}

}  // namespace estafet::cpu
