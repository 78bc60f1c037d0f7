#include "tiers/survey.h"

#include <algorithm>
#include <optional>

namespace estafet {

Survey::Survey(const EntryFormat& format, const TokenChain& chain, Range tokens)
    : chunk_tokens_(format.chunk_tokens()), chunks_{tokens.begin / chunk_tokens_, tokens.end / chunk_tokens_} {
  for (int pool = 0; pool < count_of(format.layout().pools) && !chunks_.empty(); ++pool) {
    Column column{.span = format.ends_needed(pool, {tokens.begin, chunks_.end * chunk_tokens_}).size()};
    column.keys.reserve(chunks_.size());
    for (int end = chunks_.begin + 1; end <= chunks_.end; ++end) {
      column.keys.push_back(format.key(pool, chain.hash(end * chunk_tokens_)));
    }
    columns_.push_back(std::move(column));
  }
  std::ranges::stable_sort(columns_, std::greater(), &Column::span);
}

std::vector<EntryKey> Survey::keys(int past) const {
  const int first = std::max(past / chunk_tokens_ - chunks_.begin, 0);
  std::vector<EntryKey> keys;
  for (const Column& column : columns_) keys.insert(keys.end(), column.keys.begin() + first, column.keys.end());
  return keys;
}

// A boundary's first missing entry rules out every boundary from there up to it.
int Survey::boundary(const std::function<bool(const EntryKey&)>& has) const {
  std::vector<Range> found(columns_.size());
  const auto first_missing = [&](int count) -> std::optional<int> {
    for (size_t index = 0; index < columns_.size(); ++index) {
      Range& run = found[index];
      const int first = std::max(count - columns_[index].span, 0);
      if (first != run.begin) run = {first, first};
      for (; run.end < count; ++run.end) {
        if (!has(columns_[index].keys[run.end])) return run.end;
      }
    }
    return std::nullopt;
  };
  for (int count = chunks(); count > 0;) {
    const std::optional<int> missing = first_missing(count);
    if (!missing) return (chunks_.begin + count) * chunk_tokens_;
    count = *missing;
  }
  return 0;
}

}  // namespace estafet
