#include "cli/flags/suggestion.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace estafet {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view word, std::span<const std::string> candidates) {
  constexpr size_t kLongestWord = 100;
  constexpr size_t kShortestPart = 3;
  if (word.size() > kLongestWord) return {};
  const std::string_view stem = word.substr(std::min(word.find_first_not_of('-'), word.size()));
  const size_t tolerance = std::max<size_t>(2, stem.size() / 3);
  // An abbreviation is as good as the worst misspelling that still counts.
  std::pair best_score{tolerance + 1, size_t{0}};
  std::string best;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(word, candidate);
    const bool abbreviates = stem.size() >= kShortestPart && candidate.find(stem) != std::string::npos;
    const std::pair score{abbreviates ? std::min(distance, tolerance) : distance, distance};
    if (score < best_score) {
      best_score = score;
      best = candidate;
    }
  }
  return best.empty() ? best : "; did you mean " + best + "?";
}

}  // namespace estafet
