#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/types.h"
#include "cache/layout.h"
#include "sampling/sampler.h"

// What a backend is told about a step: the tokens to run, and the rows to sample.
namespace estafet {

class LoadedAdapter;

// A placeholder stands for the token that a sample of the backend's previous step chose, which the host has not seen.
constexpr TokenId placeholder_for(int sample) { return -1 - sample; }
constexpr bool is_placeholder(TokenId token) { return token < 0; }
constexpr int sample_of(TokenId placeholder) { return -1 - placeholder; }

// `previous` has the tokens of the previous step's samples.
inline std::vector<TokenId> without_placeholders(std::span<const TokenId> tokens, std::span<const TokenId> previous) {
  std::vector<TokenId> known(tokens.begin(), tokens.end());
  for (TokenId& token : known) {
    if (!is_placeholder(token)) continue;
    ESTAFET_CHECK(sample_of(token) < count_of(previous));
    token = previous[sample_of(token)];
  }
  return known;
}

// Consecutive tokens of one sequence. Its earlier tokens are in the cache.
struct BatchEntry {
  int position = 0;  // of the first token
  int count = 0;
  // By pool; the state pool's is not used. Each covers position + count tokens, but may have kNoPage where a window
  // has moved on.
  std::span<const PageTable> tables;

  // For a model with state parts: the page with the state after `position` tokens, or kNoPage at position 0.
  PageId state = kNoPage;
  // In ascending order, past `position`. The last is at position + count, and it alone may name the page `state`.
  std::span<const StateSave> saves;

  uint64_t sequence = 0;  // a key under which a device may keep a copy of the tables; 0 is no key
  // So many leading pages of each table are as in the last step that had this key, apart from those that a window has
  // left behind.
  int kept_pages = 0;
  const LoadedAdapter* adapter = nullptr;  // null for the base model

  // Only a drafter's entries have these two. Attention keeps to both, and latent attention and its indexer to the
  // first.
  int first_seen = 0;       // no token sees the positions before this one, apart from its own
  bool sees_ahead = false;  // each token also sees the entry's later ones

  // In order: runs of positions whose tokens all see each other. The entry does not end inside one.
  std::span<const Range> mutual;

  // The positions that the token at `own` attends to, unless a window narrows them.
  Range seen_from(int own) const {
    const auto run = std::ranges::upper_bound(mutual, own, {}, &Range::end);
    const int end = run != mutual.end() && run->begin <= own ? run->end : own + 1;
    return {std::min(first_seen, own), sees_ahead ? position + count : end};
  }
};

// Consecutive rows that enter the first layer as these values, in place of their tokens' embeddings.
struct GivenEmbeddings {
  int row = 0;
  std::span<const float> values;
  int layer = 0;  // past the first, they are added to the residual that enters it
};

// For a rope that follows the rows and columns of images. Where a token's three positions agree, it gives the bits of
// the plain rope.
struct RopeGrid {
  static constexpr int kAxes = 3;

  std::array<int, 2> sections{};  // see rope_axis()
  std::vector<int> positions;     // for each row its time, row and column; empty if they are all its position
};

// One step's input. Rows are the entries' tokens, entry after entry.
struct Batch {
  std::vector<TokenId> tokens;  // ids, or placeholders
  std::vector<BatchEntry> entries;
  std::vector<int> output_rows;  // ascending: the rows whose logits or hidden states are wanted
  std::vector<GivenEmbeddings> embeddings;
  RopeGrid rope_grid;
};

// What is done with one row of logits. A step's rows are numbered in the order in which they are sampled.
struct SampleRow {
  const SamplingParams* params = nullptr;  // null if the row is only scored
  uint64_t sequence = 0;                   // under one key, `settled` only ever grows; 0 is no key
  std::span<const TokenId> settled;        // the prompt, and the output that is final
  std::span<const TokenId> pending;        // what follows them: guesses, or a placeholder
  int prompt_length = 0;
  int choice = 0;
  std::span<const uint32_t> mask;  // see SamplingHistory
  // Without params, the sample is this token with its score, and so many of the likeliest.
  TokenId scored = 0;
  int top_scores = 0;
};

// What Backend::sample() means, for logits in host memory. `previous` has the tokens of the previous step's samples.
Sample sample_on_host(std::span<float> logits, const SampleRow& row, std::span<const TokenId> previous);

}  // namespace estafet
