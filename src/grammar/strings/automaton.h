#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "grammar/effort.h"
#include "grammar/strings/characters.h"
#include "grammar/strings/pattern.h"

namespace estafet::grammar {

// A deterministic automaton over characters, which starts in its first state. It has at least that one.
struct Automaton {
  static constexpr int32_t kNoState = -1;
  static constexpr size_t kMaxStates = size_t{1} << 16U;

  struct Edge {
    char32_t first = 0;
    char32_t last = 0;
    int32_t target = 0;
  };

  struct State {
    std::vector<Edge> edges;  // in order
    bool accepts = false;

    void add_edge(char32_t first, char32_t last, int32_t target);
  };

  std::vector<State> states;

  int32_t after(int32_t state, char32_t point) const;
  bool accepts(std::string_view text) const;
};

// For the texts that have a match anywhere in them. These throw kInvalid past kMaxStates.
Automaton searching_for(const Pattern& pattern, Effort& effort);
Automaton intersection(const Automaton& left, const Automaton& right, Effort& effort);

Automaton complement(Automaton automaton);
// For any number of these characters, but at least `fewest`.
Automaton repeating(const CharacterSet& characters, int32_t fewest = 0);

void check_state_count(size_t states);

}  // namespace estafet::grammar
