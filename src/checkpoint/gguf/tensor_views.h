#pragma once

#include <cstdint>
#include <optional>

#include "base/dtype.h"
#include "checkpoint/gguf/tensor_types.h"
#include "checkpoint/stored_weights.h"

// Reads a stored tensor as the model's. Quantised rows keep their codes.
namespace estafet::gguf {

// From `start` on, the model has grids of `outer` by `inner` units, and the file has each grid transposed.
struct Transposition {
  int64_t start = 0;
  int64_t outer = 1;
  int64_t inner = 1;
  int64_t unit = 1;

  int64_t grid_size() const { return outer * inner * unit; }
  bool changes_order() const { return outer > 1 && inner > 1; }
  int64_t stored_place(int64_t place) const;
};

// `count` rows or elements from `first` on, once the transposition is undone.
struct Selection {
  int64_t first = 0;
  int64_t count = 0;
  Transposition order;
};

TensorSource view_rows(HashingReader& reader, const TensorType& type, const Selection& rows,
                       const Transposition& column_order);

// Elements of a matrix, counted row after row, as float32 in rows of `columns`. `undo` gives the model's value.
TensorSource view_elements(const TensorSource& stored, const Selection& elements, int64_t columns,
                           float (*undo)(float stored));

}  // namespace estafet::gguf
