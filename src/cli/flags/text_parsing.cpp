#include "cli/flags/text_parsing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "base/strings.h"

namespace estafet {
namespace {

// Takes a leading plus and `_` between digits, as Python and YAML do.
template <typename Number>
std::optional<Number> parse_whole_text(std::string_view text) {
  if (text.starts_with('_') || text.ends_with('_') || text.starts_with("+-")) return std::nullopt;
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  return parse_exactly<Number>(digits);
}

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

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = to_lower_case(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) { return parse_whole_text<int64_t>(text); }

std::optional<double> parse_number(std::string_view text) {
  const auto value = parse_whole_text<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<int64_t> parse_size(std::string_view text) {
  constexpr std::string_view kSuffixes = "kKmMgGtT";
  const size_t suffix = text.empty() ? std::string_view::npos : kSuffixes.find(text.back());
  if (suffix == std::string_view::npos) return parse_integer(text);
  const auto count = parse_number(text.substr(0, text.size() - 1));
  if (!count) return std::nullopt;
  const size_t power = suffix / 2 + 1;
  const double value = *count * std::pow(suffix % 2 == 0 ? 1000.0 : 1024.0, static_cast<double>(power));
  if (std::abs(value) >= 0x1p63) return std::nullopt;
  return std::llround(value);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char letter : text) {
    if (letter == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += letter;
    }
  }
  return pieces;
}

std::string suggestion(std::string_view word, std::span<const std::string> candidates) {
  constexpr size_t kLongestWord = 100;
  constexpr size_t kShortestPart = 3;
  if (word.size() > kLongestWord) return {};
  const std::string_view stem = word.substr(std::min(word.find_first_not_of('-'), word.size()));
  const size_t tolerance = std::max<size_t>(2, stem.size() / 3);
  // A candidate that contains the word always counts as close, but a near misspelling beats it.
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
