#pragma once

#include <cstdint>
#include <vector>

#include "base/dtype.h"

namespace estafet {

std::vector<float> read_as_float32(const TensorSource& source, int64_t first, int64_t count);
std::vector<uint16_t> read_as_bfloat16(const TensorSource& source, int64_t first, int64_t count);
// Every row, with the values that bfloat16 holds.
std::vector<float> read_rounded(const TensorSource& source);

}  // namespace estafet
