#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/adapter.h"
#include "base/error.h"
#include "base/picture.h"
#include "base/types.h"
#include "cache/part.h"
#include "cache/token_chain.h"
#include "sampling/sampler.h"
#include "transfer/ticket.h"

namespace estafet {

// How far a request has come, and how long each stage took. The engine writes it, and its caller may read it at any
// time, also after an abort, of which no output tells.
class RequestProgress {
 public:
  enum class Stage : uint8_t { kQueue, kTransfer, kPrefill, kDecode };

  // A request goes back and forth between the first two, and after that only forwards.
  void enter(Stage stage) {
    const std::scoped_lock lock(mutex_);
    if (stage_ >= Stage::kPrefill && stage <= stage_) return;
    const Time now = Clock::now();
    spent_[static_cast<size_t>(stage_)] += now - since_;
    stage_ = stage;
    since_ = now;
  }

  Duration time_in(Stage stage, Time now) const {
    const std::scoped_lock lock(mutex_);
    return spent_[static_cast<size_t>(stage)] + (stage == stage_ && now > since_ ? now - since_ : Duration{});
  }

  // The tokens of the prompt that are not computed here.
  struct Reuse {
    int cached = 0;
    int transferred = 0;
  };

  void set_reuse(Reuse reuse) {
    const std::scoped_lock lock(mutex_);
    reuse_ = reuse;
  }

  Reuse reuse() const {
    const std::scoped_lock lock(mutex_);
    return reuse_;
  }

 private:
  mutable std::mutex mutex_;
  Stage stage_ = Stage::kQueue;
  Time since_ = Clock::now();
  std::array<Duration, 4> spent_{};
  Reuse reuse_;
};

// A picture that stands in a prompt, or one tile of it. Its tokens all have the model's image id, so whatever reads
// tokens sees ordinary ones.
struct PromptImage {
  Range tokens;
  int columns = 0;         // of its tokens, which go row by row
  bool is_mutual = false;  // they see each other in both directions
  std::string digest;      // of all that decides their embeddings: the pixels, and the tower
  std::shared_ptr<const Picture> picture;
};

using RequestId = uint64_t;

// The most tokens of a request that come from the tiers, and that go to them.
struct TierCaps {
  int load = std::numeric_limits<int>::max();
  int store = std::numeric_limits<int>::max();
};

// One prompt, already validated: it is not empty, its ids lie inside the vocabulary, and prompt plus max_tokens
// fit the context.
struct Request {
  std::vector<TokenId> prompt;
  std::vector<PromptImage> images;  // in order
  int choices = 1;
  int max_tokens = 16;               // 0 only scores the prompt
  std::vector<TokenId> stop_tokens;  // generation ends with any of these
  SamplingParams sampling;
  std::vector<std::shared_ptr<Constraint>> constraints;  // none, or one for each choice
  bool speculates = true;                                // false keeps it to one token a step
  std::optional<int> prompt_logprobs;
  int priority = 0;  // lower runs first
  std::string cache_salt;
  std::shared_ptr<const Adapter> adapter;  // null for the base model
  std::optional<int> rank;                 // the data-parallel rank that must run it
  // By choice, output that another instance already produced. It counts towards max_tokens and is not reported
  // again. A choice that it completes is reported as finished, with no token.
  std::vector<std::vector<TokenId>> resumed_output;

  // Fetch the prompt's KV from a peer, where the prefix cache lacks it.
  std::optional<FetchRequest> fetch;
  // Keep this request's KV for a peer.
  std::optional<OfferRequest> offer;
  TierCaps tier_caps;
  std::shared_ptr<RequestProgress> progress;  // null if the caller does not ask
};

// Hashes all that decides the prompt's KV: its tokens and images, the adapter and the salt. Whatever looks for that KV,
// in a cache, a tier, a peer or a data-parallel rank, goes by this chain.
TokenChain prompt_chain(const Request& request);

enum class FinishReason : uint8_t { kNone, kStop, kLength, kAbort, kError };

// News about one choice. Every choice ends with exactly one output whose `finish` is set, unless its request is
// aborted. The exception is kError, which comes once and ends all choices.
struct Output {
  int choice = 0;
  std::optional<Sample> sample;  // the next token, a stop token included
  // Scores of prompt tokens 1 to N-1, if asked for: whole, in the request's first output.
  std::vector<TokenScore> prompt_scores;
  int cached_tokens = 0;  // prompt tokens that were not computed here; the same in every output
  FinishReason finish = FinishReason::kNone;
  std::optional<Error> error;    // with kError
  std::optional<Ticket> ticket;  // with the finish of choice 0, if the request's KV is on offer
  int rank = 0;                  // the data-parallel rank that runs the request
};

// Called on the engine's threads, in order, with the engine locked: it must be quick and must not call the engine.
using OutputSink = std::function<void(Output)>;

}  // namespace estafet
