#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/types.h"

namespace estafet {

// A text, or a pair of texts, that gives one vector.
struct PoolingInput {
  std::vector<TokenId> tokens;  // at least one
  std::vector<uint8_t> types;   // of each token, or none if all are 0
};

using PoolingInputs = std::span<const PoolingInput* const>;

// What one call of PoolingModel::run() may be given.
struct PoolingLimits {
  int step_tokens = 0;  // of all inputs together, unless there is only one
  int step_inputs = 0;
  int input_tokens = 0;
};

// A model that turns each input into one vector: an embedding, or the logits of some labels. A vector's bits do not
// depend on the other inputs. One thread at a time calls it.
class PoolingModel {
 public:
  virtual ~PoolingModel() = default;

  virtual int output_size() const = 0;
  // The memory that it needs beside its weights and activations.
  virtual int64_t cache_bytes(const PoolingLimits& /*limits*/) const { return 0; }
  // Once, before the first run. It may lower step_inputs.
  virtual PoolingLimits prepare(const PoolingLimits& limits) { return limits; }

  // The vectors, one after another. It asks `is_wanted` between layers, and gives nothing once that is false.
  virtual std::optional<std::vector<float>> run(PoolingInputs inputs, const std::function<bool()>& is_wanted) = 0;
};

}  // namespace estafet
