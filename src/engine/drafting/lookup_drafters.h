#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "base/types.h"
#include "engine/drafting/drafter.h"
#include "engine/options.h"

// Drafters that need no model: they look for the sequence's last tokens in earlier text.
namespace estafet {

// Finds a sequence's last tokens earlier in it, and guesses that it goes on as it did there. The longest match wins,
// and of those the latest.
class NgramDrafter final : public Drafter {
 public:
  NgramDrafter(int shortest_match, int longest_match) : shortest_(shortest_match), longest_(longest_match) {}

  std::vector<Draft> propose(std::span<const DraftRequest> requests) override;

 private:
  Draft look_up(std::span<const TokenId> tokens, int count) const;

  int shortest_;
  int longest_;
};

// The latest replies, indexed by each pair of neighbouring tokens. It takes at most 20 bytes for a token of capacity.
class ReplyCorpus {
 public:
  static constexpr int kPairTokens = 2;

  // A reply, cut in two behind a pair of tokens.
  struct Place {
    std::span<const TokenId> before;
    std::span<const TokenId> after;
  };

  ReplyCorpus(int most_tokens, int most_replies);

  // The oldest replies make room. One that is too long by itself keeps its end.
  void add(uint64_t salt, std::span<const TokenId> tokens);
  // The latest places where a reply with this salt has the last pair of `tokens`. They are valid until add().
  std::vector<Place> find(uint64_t salt, std::span<const TokenId> tokens) const;

 private:
  // Places are numbered through all replies that there ever were, from 1.
  struct Reply {
    uint64_t salt = 0;
    int64_t first = 0;
    std::vector<TokenId> tokens;
    std::vector<int64_t> earlier;  // for the place before each token, the last one before it in the same bucket
  };

  size_t bucket_of(uint64_t salt, std::span<const TokenId> before) const;

  int most_tokens_;
  int most_replies_;
  std::deque<Reply> replies_;
  std::vector<int64_t> latest_;  // by bucket
  int64_t next_place_ = 1;
};

// Finds a sequence's last tokens earlier in it, and in earlier replies of the same salt. The places that match longest
// vote on each token that follows, and the latest breaks a tie.
class SuffixDrafter final : public Drafter {
 public:
  explicit SuffixDrafter(const SuffixOptions& options)
      : options_(options), corpus_(options.corpus_tokens, options.corpus_replies) {}

  std::vector<Draft> propose(std::span<const DraftRequest> requests) override;
  void on_ended(const SequenceSetup& setup, std::span<const TokenId> tokens, std::span<const TokenId> last) override;

 private:
  Draft look_up(const DraftRequest& request) const;

  SuffixOptions options_;
  ReplyCorpus corpus_;
};

}  // namespace estafet
