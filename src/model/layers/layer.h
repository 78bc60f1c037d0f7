#pragma once

#include <memory>
#include <vector>

#include "model/layers/pass.h"
#include "model/loading/plan.h"

namespace estafet {

// Both are whole on every rank.
struct BlockInput {
  Tensor values;
  const Norm* norm = nullptr;  // applied on the way in
};

struct BlockOutput {
  Tensor values;
  bool accumulate = false;
};

// What mixes tokens, and so keeps a cache: attention, or a recurrence. It runs in two halves, because a step may end
// once the cache is written. Between them the pass may narrow to the output rows, and `carried` then does too.
class Mixer {
 public:
  virtual ~Mixer() = default;

  virtual std::vector<PartShare> cache_parts(const Backend& backend) const = 0;
  // Returns all that finish() needs of each token.
  virtual Tensor write_cache(Pass& pass, BlockInput input) const = 0;
  virtual void finish(Pass& pass, Tensor carried, BlockOutput output) const = 0;
};

// What works on each token alone.
class FeedForward {
 public:
  virtual ~FeedForward() = default;

  virtual void run(Pass& pass, BlockInput input, BlockOutput output) const = 0;
};

struct Blocks {
  std::unique_ptr<Mixer> mixer;
  std::unique_ptr<FeedForward> feed_forward;
};

struct BlockPlans {
  Plan<Mixer> mixer;
  Plan<FeedForward> feed_forward;

  Blocks load(const Loader& loader, int layer) const { return {mixer(loader, layer), feed_forward(loader, layer)}; }
};

// What completes the residual between the embedding and the first layer.
class ResidualEntry {
 public:
  virtual ~ResidualEntry() = default;

  virtual void run(Pass& pass, Tensor residual) const = 0;
};

// A mixer and a feed-forward block, with their norms and residual connections. Its halves are the mixer's.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual std::vector<PartShare> cache_parts(const Backend& backend) const = 0;
  virtual Tensor write_cache(Pass& pass, Tensor residual) const = 0;
  virtual void finish(Pass& pass, Tensor carried, Tensor residual) const = 0;
};

}  // namespace estafet
