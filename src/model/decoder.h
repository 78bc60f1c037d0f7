#pragma once

#include <memory>

#include "model/decoder_weights.h"
#include "model/model.h"

namespace estafet {

// Sees the residual of all of a step's tokens as it enters each layer of this stage, up to last_layer(). The last
// layer's result comes as the input of a layer past the end.
class ResidualReader {
 public:
  virtual ~ResidualReader() = default;

  virtual int last_layer() const = 0;
  // It is called for the stage's first layer in any case, where it may take buffers and keep them.
  virtual void read(int layer, Tensor residual, BufferSlots& slots) = 0;
};

// `reader` may be null, and outlives the model.
std::unique_ptr<Model> make_decoder(const DecoderSpec& spec, DecoderWeights weights, Backend& backend,
                                    const Sharding& sharding, const Peers& peers, ResidualReader* reader = nullptr);

}  // namespace estafet
