#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/layers/pass.h"
#include "model/loading/loader.h"

// One layer of Llama, from top to bottom. Other families put other mixers and blocks into the same frame.
//
//   Layer::write_cache()                      residual/residual_layer.cpp
//     Mixer::write_cache()                    attention/self_attention.cpp
//       q, k, v = qkv(input_layernorm(residual))
//       turn q and k by the rope, and write k and v to the cache
//   (in the last layer, the decoder now drops the rows of tokens whose logits nobody wants)
//   Layer::finish()
//     Mixer::finish()
//       residual += o_proj(attend(q, cache))
//     FeedForward::run()                      feed_forward/mlp.cpp
//       x = post_attention_layernorm(residual)
//       residual += down(silu(gate(x)) * up(x))
//
// A norm before a product and an addition after it are options of that product, so a device may fuse them. Each tensor
// rank computes some columns of every product, and gathers the rest before the next one.

namespace estafet {

// How to load a layer, or a piece of one. `loader` is at the layer.
template <typename Piece>
using Plan = std::function<std::unique_ptr<Piece>(const Loader& loader, int layer)>;

// A set of layers, with a flag for each.
using LayerSet = std::vector<bool>;

template <typename Piece>
Plan<Piece> by_layer(LayerSet chosen, Plan<Piece> if_chosen, Plan<Piece> otherwise) {
  return [chosen = std::move(chosen), if_chosen = std::move(if_chosen), otherwise = std::move(otherwise)](
             const Loader& loader, int layer) { return (chosen[layer] ? if_chosen : otherwise)(loader, layer); };
}

template <typename Piece>
Plan<Piece> by_layer(std::vector<Plan<Piece>> plans) {
  return [plans = std::move(plans)](const Loader& loader, int layer) { return plans[layer](loader, layer); };
}

// Plans Kind(loader, spec, layer), with the loader at the layer's module `name`.
template <typename Kind, typename Spec>
auto plan_under(std::string name, const Spec& spec) {
  return [name = std::move(name), spec](const Loader& loader, int layer) {
    return std::make_unique<Kind>(loader.under(name), spec, layer);
  };
}

// Every tensor rank has all of a block's input and output.
struct BlockInput {
  Tensor values;
  const Norm* norm = nullptr;  // applied on the way in
};

struct BlockOutput {
  Tensor values;
  bool accumulate = false;
};

// What mixes tokens, and so keeps a cache: attention, or a recurrence. It runs in two halves, because once the last
// cache is written, only the step's output rows need to go on. The decoder then cuts `carried` down to those rows.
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
