#include "cache/token_chain.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "base/hash.h"

namespace estafet {
namespace {

// Each of these three starts with its own letter, so that a salt, tokens and an insert can never give the same bytes.
// They name the disk tier's files: see docs/tiers.md.
PrefixHash root_hash(std::string_view salt) { return hash_of_bytes("S" + std::string(salt)); }

PrefixHash extend_hash(const PrefixHash& prefix, std::span<const TokenId> tokens) {
  std::string bytes = "T";
  bytes.append(reinterpret_cast<const char*>(&prefix), sizeof prefix);
  bytes.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  return hash_of_bytes(bytes);
}

PrefixHash insert_into_hash(const PrefixHash& prefix, int position, const PrefixHash& content) {
  std::string bytes = "I";
  bytes.append(reinterpret_cast<const char*>(&prefix), sizeof prefix);
  bytes.append(reinterpret_cast<const char*>(&position), sizeof position);
  bytes.append(reinterpret_cast<const char*>(&content), sizeof content);
  return hash_of_bytes(bytes);
}

}  // namespace

PrefixHash hash_of_bytes(std::string_view bytes) {
  PrefixHash hash;
  std::memcpy(&hash, sha256(bytes).data(), sizeof hash);
  return hash;
}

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
