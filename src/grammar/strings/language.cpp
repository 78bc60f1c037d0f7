#include "grammar/strings/language.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/types.h"
#include "base/utf8.h"

namespace estafet::grammar {
namespace {

void flatten_sequence(const Pattern& pattern, std::vector<const Pattern*>& parts) {
  if (pattern.kind != Pattern::Kind::kSequence) return parts.push_back(&pattern);
  for (const Pattern& part : pattern.parts) flatten_sequence(part, parts);
}

// The middle of a pattern like ^.{1,500}$, or null.
const Pattern* find_counted_class(const Pattern& pattern) {
  std::vector<const Pattern*> parts;
  flatten_sequence(pattern, parts);
  const auto middle =
      std::ranges::find_if(parts, [](const Pattern* part) { return part->kind != Pattern::Kind::kStart; });
  if (middle == parts.begin() || parts.end() - middle < 2 || (*middle)->kind != Pattern::Kind::kRepeat) return nullptr;
  const bool ends =
      std::all_of(middle + 1, parts.end(), [](const Pattern* part) { return part->kind == Pattern::Kind::kEnd; });
  return ends && (*middle)->parts.front().kind == Pattern::Kind::kCharacter ? *middle : nullptr;
}

std::vector<std::vector<int32_t>> sources_of(const Automaton& automaton) {
  std::vector<std::vector<int32_t>> sources(automaton.states.size());
  for (int32_t state = 0; state < count_of(automaton.states); ++state) {
    for (const Automaton::Edge& edge : automaton.states[state].edges) sources[edge.target].push_back(state);
  }
  return sources;
}

}  // namespace

TextSet TextSet::matching(const Pattern& pattern, Effort& effort) {
  if (const Pattern* repeat = find_counted_class(pattern)) {
    return {repeating(repeat->parts.front().characters), repeat->counts};
  }
  return {searching_for(pattern, effort)};
}

TextSet TextSet::matching_whole(std::string_view pattern, Effort& effort) {
  Pattern whole{.parts = {{.kind = Pattern::Kind::kStart}}};
  whole.parts.push_back(parse_pattern(pattern, effort));
  whole.parts.push_back({.kind = Pattern::Kind::kEnd});
  return matching(whole, effort);
}

TextSet TextSet::without(std::span<const std::string> markers, Effort& effort) {
  Pattern any{.kind = Pattern::Kind::kChoice};
  for (const std::string& marker : markers) any.parts.push_back(literal_pattern(marker));
  return {complement(searching_for(any, effort))};
}

void TextSet::narrow(const TextSet& other, Effort& effort) {
  automaton = intersection(automaton, other.automaton, effort);
  lengths.narrow(other.lengths);
}

bool TextSet::holds(std::string_view text) const {
  return lengths.holds(static_cast<int64_t>(count_characters(text))) && automaton.accepts(text);
}

Language::Language(TextSet texts, Effort& effort) : lengths_(texts.lengths) {
  const auto is_total = [](const Automaton::State& state) {
    return state.edges.size() == 1 && state.edges[0].first == 0 && state.edges[0].last == kLastCharacter;
  };
  takes_any_character_ = std::ranges::all_of(texts.automaton.states, is_total);
  // The lengths that an automaton accepts lie at most as far apart as it has states. A narrower window could fall
  // between two of them, so its lower bound goes into the automaton.
  const bool is_narrow = !lengths_.is_empty() && lengths_.lowest > 0 &&
                         lengths_.highest - lengths_.lowest < count_of(texts.automaton.states) - 1;
  if (is_narrow) check_state_count(lengths_.lowest);
  const int32_t folded = is_narrow ? static_cast<int32_t>(std::exchange(lengths_.lowest, 0)) : 0;
  automaton_ = intersection(texts.automaton, repeating({{0, 0xd7ff}, {0xe000, kLastCharacter}}, folded), effort);
  measure_shortest();
  measure_longest();
  std::string bytes;
  for (const Automaton::State& state : automaton_.states) {
    bytes += fmt::format("{}{} ", state.accepts ? '+' : '-', state.edges.size());
    if (!state.edges.empty()) {
      bytes.append(reinterpret_cast<const char*>(state.edges.data()), state.edges.size() * sizeof(Automaton::Edge));
    }
  }
  digest_ = sha256(bytes);
}

// Also removes the edges that lead to no acceptance.
void Language::measure_shortest() {
  const std::vector<std::vector<int32_t>> sources = sources_of(automaton_);
  shortest_.assign(sources.size(), 2 * Counts::kUnbounded);
  std::vector<int32_t> reached;
  for (int32_t state = 0; state < count_of(sources); ++state) {
    if (!automaton_.states[state].accepts) continue;
    shortest_[state] = 0;
    reached.push_back(state);
  }
  for (size_t next = 0; next < reached.size(); ++next) {
    farthest_ = shortest_[reached[next]];
    for (const int32_t source : sources[reached[next]]) {
      if (shortest_[source] <= farthest_ + 1) continue;
      shortest_[source] = farthest_ + 1;
      reached.push_back(source);
    }
  }
  for (Automaton::State& state : automaton_.states) {
    std::erase_if(state.edges, [&](const Automaton::Edge& edge) { return shortest_[edge.target] > farthest_; });
  }
}

void Language::measure_longest() {
  const std::vector<std::vector<int32_t>> sources = sources_of(automaton_);
  longest_.assign(sources.size(), Counts::kUnbounded);
  std::vector<size_t> unmeasured;
  std::vector<int32_t> ready;
  for (const Automaton::State& state : automaton_.states) {
    if (state.edges.empty()) ready.push_back(count_of(unmeasured));
    unmeasured.push_back(state.edges.size());
  }
  for (size_t next = 0; next < ready.size(); ++next) {
    const int32_t state = ready[next];
    has_finite_state_ = has_finite_state_ || shortest_[state] <= farthest_;
    longest_[state] = 0;
    for (const Automaton::Edge& edge : automaton_.states[state].edges) {
      longest_[state] = std::max(longest_[state], longest_[edge.target] + 1);
    }
    for (const int32_t source : sources[state]) {
      if (--unmeasured[source] == 0) ready.push_back(source);
    }
  }
}

bool Language::is_alive(const Place& place) const {
  const int64_t spare = lengths_.is_bounded() ? lengths_.highest - place.length : Counts::kUnbounded;
  return shortest_[place.state] <= spare && place.length + longest_[place.state] >= lengths_.lowest &&
         !lengths_.is_empty();
}

bool Language::advance(Place& place, char32_t point) const {
  place = {automaton_.after(place.state, point), place.length + 1};
  return place.state != Automaton::kNoState && is_alive(place);
}

bool Language::may_advance(const Place& place, CharacterRange range) const {
  const std::vector<Automaton::Edge>& edges = automaton_.states[place.state].edges;
  auto edge = std::ranges::lower_bound(edges, range.first, {}, &Automaton::Edge::last);
  for (; range.first <= range.last && edge != edges.end() && edge->first <= range.last; ++edge) {
    if (is_alive({edge->target, place.length + 1})) return true;
  }
  return false;
}

bool Language::may_end(const Place& place) const {
  return automaton_.states[place.state].accepts && lengths_.holds(place.length);
}

bool Language::holds(Place place, std::string_view ending) const {
  while (!ending.empty()) {
    if (!advance(place, pop_character(ending))) return false;
  }
  return may_end(place);
}

// Goes on one character at a time. Each prefix that is alive has at least one ending, so it can stop early.
int64_t Language::count_endings(const Place& place, int64_t enough) const {
  constexpr int32_t kMostLevels = 4096;
  if (!is_alive(place)) return 0;
  if (!lengths_.is_bounded() && longest_[place.state] == Counts::kUnbounded) return enough + 1;
  int64_t ended = 0;
  std::map<int32_t, int64_t> starts{{place.state, 1}};
  for (int32_t length = place.length; !starts.empty(); ++length) {
    int64_t going = 0;
    for (const auto& [state, count] : std::exchange(starts, {})) {
      if (may_end({state, length})) ended += count;
      for (const Automaton::Edge& edge : automaton_.states[state].edges) {
        if (!is_alive({edge.target, length + 1})) continue;
        starts[edge.target] += count * (edge.last - edge.first + 1);
        going += count * (edge.last - edge.first + 1);
      }
    }
    if (ended + going > enough || length - place.length > kMostLevels) return enough + 1;
  }
  return ended;
}

std::string Language::outlook(const Place& place, int64_t horizon) const {
  const int64_t owed = has_finite_state_ ? std::max<int64_t>(lengths_.lowest - place.length, 0) : 0;
  const int64_t spare = std::min(lengths_.highest - place.length, horizon + farthest_);
  return fmt::format("{} {} {} ", place.state, owed, spare).append(digest_.begin(), digest_.end());
}

}  // namespace estafet::grammar
