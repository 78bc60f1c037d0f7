#include "engine/drafting/reply_corpus.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"

namespace estafet {

ReplyCorpus::ReplyCorpus(int most_tokens, int most_replies)
    : most_tokens_(most_tokens), most_replies_(most_replies), latest_(most_tokens / 2 + 1) {}

void ReplyCorpus::add(uint64_t salt, std::span<const TokenId> tokens) {
  // A reply's own record is as large as a few tokens.
  constexpr int kLeastTokens = 32;
  tokens = tokens.last(std::min(count_of(tokens), most_tokens_));
  if (most_replies_ == 0 || count_of(tokens) <= kPairTokens) return;
  Reply& reply = replies_.emplace_back(
      Reply{salt, next_place_, {tokens.begin(), tokens.end()}, std::vector<int64_t>(tokens.size())});
  next_place_ += std::clamp(kLeastTokens, count_of(tokens), most_tokens_);
  for (int place = kPairTokens; place < count_of(tokens); ++place) {
    reply.earlier[place] = std::exchange(latest_[bucket_of(salt, tokens.first(place))], reply.first + place);
  }
  while (count_of(replies_) > most_replies_ || next_place_ - replies_.front().first > most_tokens_) {
    replies_.pop_front();
  }
}

std::vector<ReplyCorpus::Place> ReplyCorpus::find(uint64_t salt, std::span<const TokenId> tokens) const {
  constexpr int kMostLooks = 256;
  std::vector<Place> places;
  if (replies_.empty() || count_of(tokens) < kPairTokens) return places;
  int64_t next = latest_[bucket_of(salt, tokens)];
  for (int looks = 0; looks < kMostLooks && next >= replies_.front().first; ++looks) {
    const Reply& reply = *std::prev(std::ranges::upper_bound(replies_, next, {}, &Reply::first));
    const std::span<const TokenId> whole = reply.tokens;
    const Place place{whole.first(next - reply.first), whole.subspan(next - reply.first)};
    if (reply.salt == salt && std::ranges::equal(place.before.last(kPairTokens), tokens.last(kPairTokens))) {
      places.push_back(place);
    }
    next = reply.earlier[next - reply.first];
  }
  return places;
}

size_t ReplyCorpus::bucket_of(uint64_t salt, std::span<const TokenId> before) const {
  for (const TokenId token : before.last(kPairTokens)) salt = mix64(salt + token);
  return salt % latest_.size();
}

}  // namespace estafet
