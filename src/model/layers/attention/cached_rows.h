#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/latent_ops.h"
#include "model/layers/layer.h"

namespace estafet {

// A Rotation that owns its norm and its rope. Either may be null.
struct HeadForm {
  int size = 0;
  std::unique_ptr<Norm> norm;
  std::shared_ptr<const Rope> rope;
  int first = 0;
  bool interleaved = false;

  Rotation rotation() const { return {size, norm.get(), rope.get(), first, interleaved}; }
};

struct LayerNorm {
  std::unique_ptr<Norm> gains;
  std::unique_ptr<Values> biases;
};

// Makes and stores the rows of a part that every rank holds: one for each token, or one for each group of tokens.
struct CachedRows {
  LatentPart part;
  std::unique_ptr<Linear> projection;   // a token's values, and then any gates
  std::optional<LayerNorm> layer_norm;  // of the values
  std::unique_ptr<Values> gate_biases;  // null without gates
  bool overlapping = false;
  HeadForm form;  // of the finished row

  void add_cache_parts(const Backend& backend, std::vector<PartShare>& shares) const;
  void write(Pass& pass, BlockInput input) const;
};

}  // namespace estafet
