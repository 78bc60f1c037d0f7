#include "engine/drafting/suffix_drafter.h"

#include <algorithm>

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
