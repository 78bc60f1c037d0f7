#include "text/marked_text.h"

#include <algorithm>

namespace estafet {

void MarkedText::trust(TextRange range) {
  if (range.begin == range.end) return;
  if (!trusted.empty() && trusted.back().end == range.begin) {
    trusted.back().end = range.end;
  } else {
    trusted.push_back(range);
  }
}

void MarkedText::shorten(size_t size) {
  text.resize(size);
  while (!trusted.empty() && trusted.back().begin >= size) trusted.pop_back();
  if (!trusted.empty()) trusted.back().end = std::min(trusted.back().end, size);
}

bool lies_within(std::span<const TextRange> ranges, TextRange range) {
  const auto found = std::ranges::lower_bound(ranges, range.end, {}, &TextRange::end);
  return found != ranges.end() && found->begin <= range.begin;
}

std::vector<TextRange> ranges_in(std::span<const TextRange> ranges, TextRange window) {
  std::vector<TextRange> inside;
  for (auto range = std::ranges::upper_bound(ranges, window.begin, {}, &TextRange::end);
       range != ranges.end() && range->begin < window.end; ++range) {
    inside.push_back(
        {std::max(range->begin, window.begin) - window.begin, std::min(range->end, window.end) - window.begin});
  }
  return inside;
}

MarkedText rewrite_stretches(std::string_view text, std::span<const TextRange> trusted, const RewriteStretch& rewrite) {
  MarkedText result;
  size_t done = 0;
  const auto rewrite_until = [&](size_t end) {
    if (done < end) result.text += rewrite(text.substr(done, end - done), done == 0, end == text.size());
    done = end;
  };
  for (const TextRange& range : trusted) {
    rewrite_until(range.begin);
    const size_t begin = result.text.size();
    rewrite_until(range.end);
    result.trust({begin, result.text.size()});
  }
  rewrite_until(text.size());
  return result;
}

}  // namespace estafet
