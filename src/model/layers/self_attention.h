#pragma once

#include <memory>

#include "backend/backend.h"
#include "model/decoder_spec.h"
#include "model/layers/loader.h"

namespace estafet {

// Grouped-query attention with its input norm. It runs in two halves, because a step may end once the cache is written.
class SelfAttention {
 public:
  // `loader` is at the layer.
  SelfAttention(const Loader& loader, const DecoderSpec& spec, int layer);

  const Attention& shape() const { return shape_; }

  // Caches every token's key and value, and returns the queries.
  Tensor write_cache(Backend& backend, const Rope& rope, Tensor residual) const;
  void attend_and_add(Backend& backend, Rows rows, Tensor queries, Tensor residual) const;

 private:
  Attention shape_;
  std::unique_ptr<Norm> input_norm_;
  std::unique_ptr<Linear> qkv_;
  std::unique_ptr<Norm> query_norm_;  // null in a family without head norms
  std::unique_ptr<Norm> key_norm_;
  std::unique_ptr<Linear> output_;
};

}  // namespace estafet
