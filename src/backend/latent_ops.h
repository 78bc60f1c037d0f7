#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "cache/part.h"

namespace estafet {

// A cache part with one vector in each row, which all heads read and so every tensor rank holds.
struct LatentPart {
  int layer = 0;
  std::string_view name;
  int size = 0;
  int tokens_per_row = 1;  // a token sees a row from the row's last token on
  int window = 0;          // with a row for each token: how many it sees, itself included; 0 is no limit
};

// How each row of a part is made from its tokens: every element is their average under a softmax of its own.
struct Pooling {
  LatentPart part;
  // Tokens have two vectors. The first goes to the next row, and the second to their own.
  bool overlapping = false;
  const Values* biases = nullptr;  // of the gates: a row for each of a group's tokens. Null without gates
  Rotation rotation;               // of the result, as if it were the group's first token

  int spans() const { return overlapping ? 2 : 1; }
};

// The rows that each token attends to in one part.
struct LatentSource {
  LatentPart part;
  // For each token, as int32, the numbers of groups of rows, and then -1 in any columns that are left. Without columns,
  // all rows that it sees.
  Tensor selection;
  int group_size = 1;
  bool tail = false;  // it also attends to the rows of its own group, while that is unfinished
};

// Attention in which a cached row is the key of every head, and its first `value_size` elements are the value.
struct LatentAttention {
  int heads = 0;  // of this rank
  int value_size = 0;
  float scale = 1;
  std::vector<LatentSource> sources;  // of one size, under one softmax
  const Values* sinks = nullptr;      // for each head, the score of a row that has no value
};

// The operations of latent attention, and of the indexers that choose its rows.
class LatentOps {
 public:
  virtual ~LatentOps() = default;

  virtual Part cache_part(const LatentPart& part) const = 0;
  // `values` has all of the step's tokens. Only a row's last token writes it.
  virtual void write(const LatentPart& part, Tensor values) = 0;
  // The state that holds the unfinished rows.
  virtual Part cache_part(const Pooling& pooling) const = 0;
  // As write(), for rows that are pooled. Without columns in `gates`, they are plain means.
  virtual void pool(const Pooling& pooling, Tensor values, Tensor gates) = 0;
  // The cache must hold the step's own rows by now. A token that attends to no row gets zeros.
  virtual void attend(const LatentAttention& attention, Rows rows, Tensor queries, Tensor output) = 0;

  // Multiplies each head of the input by a matrix of its own. The matrices have one shape. What a head has beyond the
  // matrix's inputs is copied behind its outputs.
  virtual void project_heads(std::span<const std::unique_ptr<Linear>> matrices, Tensor input, Tensor output) = 0;

  // Scores each row that a token sees by the sum over its heads of weight * max(0, query . row). The selection receives
  // as many of the best as it has columns, in ascending order. Of equal scores, the earlier row wins. Without
  // columns in `weights`, they are 1.
  virtual void select(const LatentPart& keys, Rows rows, Tensor queries, Tensor weights, Tensor selection) = 0;
  // A layer norm, in place: the mean is subtracted before `norm`, and the biases are added after it.
  virtual void center_and_normalize(const Norm& norm, const Values& biases, Tensor values) = 0;
};

}  // namespace estafet
