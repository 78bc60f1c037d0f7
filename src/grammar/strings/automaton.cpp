#include "grammar/strings/automaton.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/types.h"
#include "base/utf8.h"

namespace estafet::grammar {

void Automaton::State::add_edge(char32_t first, char32_t last, int32_t target) {
  if (!edges.empty() && edges.back().target == target && edges.back().last + 1 == first) {
    edges.back().last = last;
  } else {
    edges.push_back({first, last, target});
  }
}

int32_t Automaton::after(int32_t state, char32_t point) const {
  const std::vector<Edge>& edges = states[state].edges;
  const auto edge = std::ranges::lower_bound(edges, point, {}, &Edge::last);
  return edge != edges.end() && edge->first <= point ? edge->target : kNoState;
}

bool Automaton::accepts(std::string_view text) const {
  int32_t state = 0;
  while (!text.empty() && state != kNoState) state = after(state, pop_character(text));
  return state != kNoState && states[state].accepts;
}

Automaton intersection(const Automaton& left, const Automaton& right, Effort& effort) {
  std::vector<std::pair<int32_t, int32_t>> pairs{{0, 0}};
  std::map<std::pair<int32_t, int32_t>, int32_t> numbers{{{0, 0}, 0}};
  Automaton both;
  for (size_t next = 0; next < pairs.size(); ++next) {
    check_state_count(pairs.size());
    const Automaton::State& ours = left.states[pairs[next].first];
    const Automaton::State& theirs = right.states[pairs[next].second];
    effort.spend(20 + (10 * (ours.edges.size() + theirs.edges.size())));
    Automaton::State& state = both.states.emplace_back();
    state.accepts = ours.accepts && theirs.accepts;
    for (auto our = ours.edges.begin(), their = theirs.edges.begin();
         our != ours.edges.end() && their != theirs.edges.end();) {
      const char32_t first = std::max(our->first, their->first);
      const char32_t last = std::min(our->last, their->last);
      if (first <= last) {
        const auto [place, is_new] = numbers.try_emplace({our->target, their->target}, count_of(pairs));
        if (is_new) pairs.push_back(place->first);
        state.add_edge(first, last, place->second);
      }
      ++(our->last < their->last ? our : their);
    }
  }
  return both;
}

Automaton complement(Automaton automaton) {
  const int32_t sink = count_of(automaton.states);
  automaton.states.emplace_back();
  for (Automaton::State& state : automaton.states) {
    state.accepts = !state.accepts;
    char32_t next = 0;
    for (const Automaton::Edge& edge : std::exchange(state.edges, {})) {
      if (edge.first > next) state.add_edge(next, edge.first - 1, sink);
      state.add_edge(edge.first, edge.last, edge.target);
      next = edge.last + 1;
    }
    if (next <= kLastCharacter) state.add_edge(next, kLastCharacter, sink);
  }
  return automaton;
}

Automaton repeating(const CharacterSet& characters, int32_t fewest) {
  check_state_count(fewest);
  Automaton automaton;
  for (int32_t count = 0; count <= fewest; ++count) {
    Automaton::State& state = automaton.states.emplace_back();
    state.accepts = count == fewest;
    for (const CharacterRange& range : characters) state.add_edge(range.first, range.last, std::min(count + 1, fewest));
  }
  return automaton;
}

void check_state_count(size_t states) {
  if (states > Automaton::kMaxStates) {
    fail(ErrorKind::kInvalid, "a pattern needs more than {} states; simplify it", Automaton::kMaxStates);
  }
}

}  // namespace estafet::grammar
