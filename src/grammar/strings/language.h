#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "grammar/counts.h"
#include "grammar/strings/automaton.h"

namespace estafet::grammar {

// The texts that an automaton accepts and that have certain lengths. The lengths are counted beside the automaton, so a
// bound costs no states.
struct TextSet {
  Automaton automaton = repeating(all_but({}));
  Counts lengths;

  // The texts that have a match anywhere, those that are one as a whole, and those that hold none of the markers.
  static TextSet matching(const Pattern& pattern, Effort& effort);
  static TextSet matching_whole(std::string_view pattern, Effort& effort);
  static TextSet without(std::span<const std::string> markers, Effort& effort);

  void narrow(const TextSet& other, Effort& effort);
  bool holds(std::string_view text) const;
};

// The strings of a schema's `format`, or null for a format that is only an annotation.
const TextSet* find_string_format(std::string_view name);

// Follows a text of a TextSet character by character, and never into a dead end.
class Language {
 public:
  struct Place {
    int32_t state = 0;
    int32_t length = 0;
  };

  Language(TextSet texts, Effort& effort);

  bool takes_any_character() const { return takes_any_character_; }

  // False if no text goes on so.
  bool advance(Place& place, char32_t point) const;
  // Whether some text goes on with a character of this range.
  bool may_advance(const Place& place, CharacterRange range) const;
  bool may_end(const Place& place) const;

  // How many texts go on from here, or any number above `enough`.
  int64_t count_endings(const Place& place, int64_t enough) const;
  bool holds(Place place, std::string_view ending) const;
  // Whether endlessly many texts go on from every place.
  bool never_runs_out() const { return !lengths_.is_bounded() && !has_finite_state_; }

  // Equal for places from which the same texts of up to `horizon` characters go on, also in another Language.
  std::string outlook(const Place& place, int64_t horizon) const;

 private:
  bool is_alive(const Place& place) const;
  void measure_shortest();
  void measure_longest();

  Automaton automaton_;
  Counts lengths_;
  // For each state, the lengths of the ways to acceptance.
  std::vector<int64_t> shortest_;
  std::vector<int64_t> longest_;
  int64_t farthest_ = 0;  // the largest of shortest_
  bool has_finite_state_ = false;
  bool takes_any_character_ = false;
  Sha256 digest_{};
};

}  // namespace estafet::grammar
