#include "text/jinja/trusted_bytes.h"

#include <algorithm>

namespace estafet::jinja {

void TrustedBytes::add(std::string_view text) {
  if (text.empty()) return;
  auto begin = reinterpret_cast<uintptr_t>(text.data());
  uintptr_t end = begin + text.size();
  auto next = begin_by_end_.lower_bound(begin);
  for (; next != begin_by_end_.end() && next->second <= end; next = begin_by_end_.erase(next)) {
    begin = std::min(begin, next->second);
    end = std::max(end, next->first);
  }
  begin_by_end_.emplace_hint(next, end, begin);
}

std::vector<TextRange> TrustedBytes::find_in(std::string_view text) const {
  std::vector<TextRange> ranges;
  if (text.empty()) return ranges;
  const auto begin = reinterpret_cast<uintptr_t>(text.data());
  const uintptr_t end = begin + text.size();
  for (auto next = begin_by_end_.upper_bound(begin); next != begin_by_end_.end() && next->second < end; ++next) {
    ranges.push_back({std::max(next->second, begin) - begin, std::min(next->first, end) - begin});
  }
  return ranges;
}

}  // namespace estafet::jinja
