#include "engine/drafting/lookup_drafters.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"

namespace estafet {
namespace {

// What follows each of the places that match a sequence's end longest, in the order in which they were offered.
class LongestMatches {
 public:
  LongestMatches(std::span<const TokenId> tokens, int depth) : end_(tokens.last(std::min(depth, count_of(tokens)))) {}

  void offer(const ReplyCorpus::Place& place) {
    const auto differing = std::mismatch(end_.rbegin(), end_.rend(), place.before.rbegin(), place.before.rend()).first;
    const auto length = static_cast<int>(differing - end_.rbegin());
    if (length > length_) sequels_.clear();
    if (length >= length_ && sequels_.size() < kMostVoters) sequels_.push_back(place.after);
    length_ = std::max(length_, length);
  }

  int length() const { return length_; }
  bool is_full() const { return length_ == count_of(end_) && sequels_.size() == kMostVoters; }

  // The commonest next token, and its share of the votes. Only those who voted for it go on.
  std::optional<std::pair<TokenId, double>> vote() {
    std::erase_if(sequels_, [](std::span<const TokenId> sequel) { return sequel.empty(); });
    if (sequels_.empty()) return std::nullopt;
    const auto next_of = [](std::span<const TokenId> sequel) { return sequel.front(); };
    const auto votes_for = [&](std::span<const TokenId> sequel) {
      return std::ranges::count(sequels_, sequel.front(), next_of);
    };
    const TokenId winner = std::ranges::max_element(sequels_, {}, votes_for)->front();
    const auto voters = static_cast<double>(sequels_.size());
    std::erase_if(sequels_, [&](std::span<const TokenId> sequel) { return sequel.front() != winner; });
    for (std::span<const TokenId>& sequel : sequels_) sequel = sequel.subspan(1);
    return std::pair(winner, static_cast<double>(sequels_.size()) / voters);
  }

 private:
  static constexpr size_t kMostVoters = 16;

  std::span<const TokenId> end_;
  int length_ = ReplyCorpus::kPairTokens;
  std::vector<std::span<const TokenId>> sequels_;
};

}  // namespace

std::vector<Draft> NgramDrafter::propose(std::span<const DraftRequest> requests) {
  std::vector<Draft> drafts;
  drafts.reserve(requests.size());
  for (const DraftRequest& request : requests) {
    drafts.push_back(look_up(request.tokens, request.order.tokens));
  }
  return drafts;
}

Draft NgramDrafter::look_up(std::span<const TokenId> tokens, int count) const {
  const int size = count_of(tokens);
  int best_length = shortest_ - 1;
  int best_end = 0;
  for (int end = size - 1; end > best_length && best_length < longest_; --end) {
    const int most = std::min(longest_, end);
    int length = 0;
    while (length < most && tokens[end - 1 - length] == tokens[size - 1 - length]) ++length;
    if (length > best_length) {
      best_length = length;
      best_end = end;
    }
  }
  if (best_end == 0) return {};
  // A match near the end is a repetition, which is guessed to go on.
  Draft draft{.tokens = std::vector<TokenId>(count)};
  for (int index = 0; index < count; ++index) draft.tokens[index] = tokens[best_end + index % (size - best_end)];
  return draft;
}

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

std::vector<Draft> SuffixDrafter::propose(std::span<const DraftRequest> requests) {
  std::vector<Draft> drafts;
  drafts.reserve(requests.size());
  for (const DraftRequest& request : requests) drafts.push_back(look_up(request));
  return drafts;
}

// The prompt's end tells replies apart that start alike.
void SuffixDrafter::on_ended(const SequenceSetup& setup, std::span<const TokenId> tokens,
                             std::span<const TokenId> last) {
  if (count_of(tokens) <= setup.prompt_length) return;
  std::vector<TokenId> reply(tokens.begin() + std::max(setup.prompt_length - options_.depth, 0), tokens.end());
  reply.insert(reply.end(), last.begin(), last.end());
  corpus_.add(setup.salt, reply);
}

Draft SuffixDrafter::look_up(const DraftRequest& request) const {
  const std::span<const TokenId> tokens = request.tokens;
  LongestMatches matches(tokens, options_.depth);
  for (int end = count_of(tokens) - 1; end > 0 && !matches.is_full(); --end) {
    if (tokens[end - 1] == tokens.back()) matches.offer({tokens.first(end), tokens.subspan(end)});
  }
  for (const ReplyCorpus::Place& place : corpus_.find(request.setup.salt, tokens)) matches.offer(place);

  Draft draft;
  const double longest = std::min<double>(request.order.tokens, options_.length_factor * matches.length());
  for (double chance = 1; count_of(draft.tokens) + 1 <= longest;) {
    const auto voted = matches.vote();
    if (!voted) break;
    chance *= voted->second;
    if (chance < options_.least_chance) break;
    draft.tokens.push_back(voted->first);
  }
  return draft;
}

}  // namespace estafet
