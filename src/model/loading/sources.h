#pragma once

#include <functional>
#include <vector>

#include "base/dtype.h"
#include "cache/part.h"

// Views of a checkpoint's tensors. They read only what they show, and keep quantised rows as they are.

namespace estafet {

TensorSource slice_rows(const TensorSource& source, Range rows);
// The pieces one after another.
TensorSource join_rows(const TensorSource& source, std::vector<Range> pieces);
// For a vector, which is one row.
TensorSource join_columns(const TensorSource& source, std::vector<Range> pieces);

// Sources of one dtype and width, one after another. Quantised rows give their values.
TensorSource stack_rows(std::vector<TensorSource> sources);
// The view holds all of the matrix from the first read on. Quantised rows give their values.
TensorSource transposed(const TensorSource& source);
// A matrix that no checkpoint holds.
TensorSource computed_source(int rows, int columns, std::function<float(int64_t row, int64_t column)> element);

// The elements of `heads`, where each has `size`.
inline Range elements_of(Range heads, int size) { return {heads.begin * size, heads.end * size}; }

inline Range shifted(Range range, int offset) { return {range.begin + offset, range.end + offset}; }

// The same `piece` of each of `heads`, where each has `size` elements.
std::vector<Range> piece_of_each(Range heads, int size, Range piece);

}  // namespace estafet
