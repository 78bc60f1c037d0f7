#pragma once

#include "engine/drafting/drafter.h"
#include "engine/drafting/reply_corpus.h"
#include "engine/options.h"

namespace estafet {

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
