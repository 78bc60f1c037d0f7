#pragma once

#include <span>
#include <vector>

#include "backend/batch.h"
#include "cache/layout.h"

namespace estafet {

// Where a head finds a sequence's rows, and may write those of its guesses.
struct DraftPages {
  std::span<const PageTable> tables;
  PageId state = kNoPage;  // any of its pages in the state pool. A head has no state, but a batch must name a page
  int rows_ahead = 0;      // so many positions, from the last token's on, have pages and nothing that is needed
};

// A sequence whose steps have run all its tokens but the last.
struct GuessRequest {
  SampleRow history;  // `settled` has the tokens
  DraftPages pages;
  int guesses = 0;  // at least 1, and fewer than the rows ahead
};

// A drafter that reads a model's hidden states. Its rows are among the model's cache parts, and each of the model's
// steps writes them. A row depends only on the tokens up to its position.
class DraftHead {
 public:
  virtual ~DraftHead() = default;

  // Runs steps of its own and waits for them, after the model's latest step has been waited for. Every tensor rank of
  // the last stage makes the same call. A draft may be shorter than was asked for.
  virtual std::vector<std::vector<TokenId>> guess(std::span<const GuessRequest> requests) = 0;
};

}  // namespace estafet
