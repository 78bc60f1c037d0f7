#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/dtype.h"
#include "checkpoint/safetensors/file.h"
#include "checkpoint/safetensors/stored_matrix.h"

// The names and the packing of quantised matrices. A tensor's type and shape tell its format, so a checkpoint may mix
// formats as it likes.

namespace estafet {

// The tensors of a checkpoint's files.
class TensorStore {
 public:
  virtual ~TensorStore() = default;

  // Null if there is none.
  virtual const StoredTensor* find_stored(const std::string& name) const = 0;
  // As rows of `columns` elements. The tensor then counts as used. `variant` tells apart, in the checkpoint's digest,
  // what the same bytes may mean.
  virtual StoredMatrix open_stored(const StoredTensor& tensor, int64_t columns, uint64_t variant) = 0;
  // For errors: the file that holds `tensor`, or with null all of the checkpoint.
  virtual std::string origin_of(const StoredTensor* tensor) const = 0;
};

// The tensor that holds the matrix `name`, under that name or as its packed codes. Null if there is none.
const StoredTensor* find_matrix(const TensorStore& store, const std::string& name);

struct MatrixRequest {
  std::string name;
  std::span<const int64_t> shape;  // outputs and inputs, perhaps after the number of matrices in a stack
  bool turned = false;             // in plain checkpoints of its family, it has a row for each input
  bool zeros_less_one = true;      // as GPTQ's first format stores them
};

// For a matrix whose tensor is not one of floats. Throws an Error that names the tensor at fault.
TensorSource open_quantized_matrix(TensorStore& store, const MatrixRequest& request);

// Whether a tensor's codes, if it has any, lie as those of `shape` do.
bool has_logical_shape(const StoredTensor& tensor, std::span<const int64_t> shape);

}  // namespace estafet
