#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "checkpoint/safetensors/scheme.h"

namespace estafet {

// Reads `count` elements from `first` on, in row-major order. Throws Error.
using IntegerSource = std::function<std::vector<int64_t>(int64_t first, int64_t count)>;

// A checkpoint's tensors, by name. It must outlive the sources that it hands out.
class Weights {
 public:
  virtual ~Weights() = default;

  virtual bool made_up() const { return false; }
  virtual bool contains(const std::string& name) const = 0;
  // Whether a tensor is stored in just this shape, for those that checkpoints keep either way round.
  virtual bool has_shape(const std::string& /*name*/, std::span<const int64_t> /*shape*/) const { return false; }

  // Throws an Error that names the tensor and its file if it is missing or has another shape.
  // The last dimension becomes the columns.
  virtual TensorSource tensor(const std::string& name, std::span<const int64_t> shape) = 0;

  // For a matrix, or a stack of them, that its family stores with a row for each input. If it is quantised, this gives
  // it with a row for each output, as `shape` has it, and keeps its codes.
  virtual std::optional<TensorSource> turned_codes(const std::string& /*name*/, std::span<const int64_t> /*shape*/) {
    return {};
  }

  // As tensor(), for one of integers. Reading refuses one that is negative or not below `limit`.
  virtual IntegerSource integers(const std::string& name, std::span<const int64_t> shape, int64_t limit) = 0;

  // The stored tensors that nobody has asked for.
  virtual std::vector<std::string> unused() const = 0;

  // Identifies the names and values of the tensors handed out so far, however they are spread over files.
  // Rows are hashed as they are read, and the rest by this call.
  virtual uint64_t digest() = 0;
};

// model.safetensors, or the shards that model.safetensors.index.json names. Checks every file's header.
std::unique_ptr<Weights> open_safetensors(const std::filesystem::path& folder, const QuantizationScheme& scheme = {});

// Tensors of any name and shape, whose values depend only on name, shape and position. Stored as bfloat16.
std::unique_ptr<Weights> make_dummy_weights();
// The same, with random codes for the matrices that `scheme` quantises.
std::unique_ptr<Weights> make_dummy_weights(const QuantizationScheme& scheme);

}  // namespace estafet
