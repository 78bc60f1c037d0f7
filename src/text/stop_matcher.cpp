#include "text/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace estafet {

size_t StopMatcher::Stop::step(size_t state, char byte) const {
  while (state > 0 && (state == text.size() || text[state] != byte)) state = borders[state];
  return text[state] == byte ? state + 1 : 0;
}

StopMatcher::StopMatcher(std::vector<std::string> stops, bool include_stop) : include_stop_(include_stop) {
  for (std::string& text : stops) {
    if (!text.empty()) stops_.push_back({.text = std::move(text), .borders = {0, 0}});
  }
}

// Returns the longest stop string that ends with this byte.
std::optional<size_t> StopMatcher::advance(char byte) {
  std::optional<size_t> longest;
  for (size_t index = 0; index < stops_.size(); ++index) {
    Stop& stop = stops_[index];
    stop.matched = stop.step(stop.matched, byte);
    // Borders grow with the match, so a huge stop string costs nothing until the text follows it.
    if (stop.matched == stop.borders.size()) {
      stop.borders.push_back(stop.step(stop.borders.back(), stop.text[stop.matched - 1]));
    }
    if (stop.matched == stop.text.size() && (!longest || stop.matched > stops_[*longest].matched)) longest = index;
  }
  return longest;
}

std::string StopMatcher::push(std::string_view piece, bool armed) {
  if (stopped()) return {};
  for (const char byte : piece) {
    held_ += byte;
    if (const std::optional<size_t> match = advance(byte); match && armed) {
      matched_ = match;
      return release(include_stop_ ? 0 : matched_stop().size());
    }
  }
  // A stop string that is included never takes text back, so nothing need wait.
  if (include_stop_) return release(0);
  size_t undecided = 0;
  for (const Stop& stop : stops_) {
    undecided = std::max(undecided, stop.matched == stop.text.size() ? stop.borders.back() : stop.matched);
  }
  return release(undecided);
}

std::string StopMatcher::finish() { return stopped() ? std::string() : release(0); }

std::string StopMatcher::release(size_t keep) {
  std::string text = held_.substr(released_, held_.size() - released_ - keep);
  released_ += text.size();
  // Erasing only when it frees half keeps the copying linear.
  if (released_ >= keep) held_.erase(0, std::exchange(released_, 0));
  return text;
}

}  // namespace estafet
