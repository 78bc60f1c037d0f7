#pragma once

#include <span>

#include "backend/ngram_hash.h"
#include "backend/tensor.h"
#include "base/types.h"

namespace estafet {

inline constexpr int kMaxStrands = 16;

// How a hyper-connection's logits become its weights.
struct HyperForm {
  int strands = 0;
  int rounds = 0;     // of Sinkhorn's normalisation
  float epsilon = 0;  // added to the weights that must stay positive, and to the sums that divide
};

// For a residual of several strands, which lie side by side in its rows. Any number of rows will do.
class HyperOps {
 public:
  virtual ~HyperOps() = default;

  // In place. A row has the logits of collapse()'s weights, and then perhaps those of inject()'s gates and mixing.
  // `scales` has a factor for each of those kinds, and `biases` a term for each column. The weights then pass through a
  // sigmoid, and the mixing through a softmax and the rounds that bring its rows and columns to a sum of 1.
  virtual void weigh(const HyperForm& form, const Values& scales, const Values& biases, Tensor logits) = 0;
  // The sum of the strands, with a weight for each.
  virtual void collapse(Tensor weights, Tensor strands, Tensor output) = 0;
  // Strand j becomes the sum of mixing[i][j] * strand i, unless `mixing` has no columns. Then it gains
  // 2 * sigmoid(gate j) * result.
  virtual void inject(Tensor result, Tensor gates, Tensor mixing, Tensor strands) = 0;
  // Replaces each strand of `keys` by the value times sigmoid(s / sqrt(|s|)), where s is key . query / sqrt(size).
  virtual void gate_by_agreement(Tensor value, Tensor queries, Tensor keys) = 0;

  // For n-gram embeddings. Every column of a token's row becomes its id less `origin`.
  virtual void repeat_tokens(TokenId origin, Tensor output) = 0;
  // `recent` has a row for each token, as NgramHash reads it. `ids` is int32, with a row for each head and a column for
  // each token.
  virtual void hash_ngrams(std::span<const NgramHash> heads, Tensor recent, Tensor ids) = 0;
};

}  // namespace estafet
