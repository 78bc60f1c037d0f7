#include "cache/token_chain.h"

#include <algorithm>
#include <utility>

namespace estafet {

TokenChain::TokenChain(std::span<const TokenId> tokens, std::string_view salt, std::vector<ChainInsert> inserts)
    : inserts_(std::move(inserts)), links_{root_hash(salt)} {
  append(tokens);
}

void TokenChain::append(std::span<const TokenId> tokens) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  for (int hashed = (count_of(links_) - 1) * kLinkTokens; hashed + kLinkTokens <= size(); hashed += kLinkTokens) {
    links_.push_back(extended(links_.back(), hashed, hashed + kLinkTokens));
  }
}

PrefixHash TokenChain::hash(int count) const {
  const PrefixHash& link = links_[count / kLinkTokens];
  const int rest = count % kLinkTokens;
  return rest == 0 ? link : extended(link, count - rest, count);
}

int TokenChain::end_of_chunk(int begin, int end) const {
  const auto later = std::ranges::lower_bound(inserts_, end, {}, &ChainInsert::position);
  if (begin == end || later == inserts_.begin()) return end;
  const ChainInsert& last = *std::prev(later);
  if (end >= last.position + last.whole_run) return end;
  return begin < last.position ? last.position : last.position + last.whole_run;
}

PrefixHash TokenChain::extended(const PrefixHash& link, int begin, int end) const {
  PrefixHash hash = extend_hash(link, std::span(tokens_).subspan(begin, end - begin));
  for (auto insert = std::ranges::lower_bound(inserts_, begin, {}, &ChainInsert::position);
       insert != inserts_.end() && insert->position < end; ++insert) {
    hash = insert_into_hash(hash, insert->position, insert->content);
  }
  return hash;
}

}  // namespace estafet
