#include "cache/token_chain.h"

namespace estafet {

TokenChain::TokenChain(std::span<const TokenId> tokens, std::string_view salt) : links_{root_hash(salt)} {
  append(tokens);
}

void TokenChain::append(std::span<const TokenId> tokens) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  for (int hashed = (count_of(links_) - 1) * kLinkTokens; hashed + kLinkTokens <= size(); hashed += kLinkTokens) {
    links_.push_back(extend_hash(links_.back(), std::span(tokens_).subspan(hashed, kLinkTokens)));
  }
}

PrefixHash TokenChain::hash(int count) const {
  const PrefixHash& link = links_[count / kLinkTokens];
  const int rest = count % kLinkTokens;
  return rest == 0 ? link : extend_hash(link, std::span(tokens_).subspan(count - rest, rest));
}

}  // namespace estafet
