#pragma once

#include "base/dtype.h"

namespace estafet {

// For a small matrix: the view holds all of it from the first read on. Quantised rows give their values.
TensorSource transposed(const TensorSource& source);

}  // namespace estafet
