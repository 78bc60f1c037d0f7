#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace estafet {

// Finds stop strings in text that arrives in pieces, in time linear in the text for each stop string. The match that
// ends first wins, and of those that end together the longest, so the result does not depend on how the text is cut.
class StopMatcher {
 public:
  // Empty stop strings are ignored. With `include_stop`, the text ends after the stop string instead of before it.
  StopMatcher(std::vector<std::string> stops, bool include_stop);

  // Returns the text that can be sent now: all but an ending that could still become a stop string. A match that ends
  // in a piece that is not `armed` (before min_tokens) is ordinary text. After a match, returns nothing.
  // Valid UTF-8 in gives valid UTF-8 out.
  std::string push(std::string_view piece, bool armed = true);

  // The text still held back, for when the output ends without a match.
  std::string finish();

  bool stopped() const { return matched_.has_value(); }
  // The stop string that matched. Requires stopped().
  const std::string& matched_stop() const { return stops_[*matched_].text; }

 private:
  // A Knuth-Morris-Pratt automaton.
  struct Stop {
    std::string text;
    std::vector<size_t> borders;  // for each prefix, the longest shorter prefix that also ends it
    size_t matched = 0;

    size_t step(size_t state, char byte) const;
  };

  std::optional<size_t> advance(char byte);
  std::string release(size_t keep);

  std::vector<Stop> stops_;
  bool include_stop_;
  std::string held_;
  size_t released_ = 0;  // how much of held_ has been returned already
  std::optional<size_t> matched_;
};

}  // namespace estafet
