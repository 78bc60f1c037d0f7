#pragma once

#include <cstdint>
#include <vector>

#include "base/dtype.h"

namespace estafet::cuda {

std::vector<float> read_as_float32(const TensorSource& source, int64_t first, int64_t count);
std::vector<uint16_t> read_as_bfloat16(const TensorSource& source, int64_t first, int64_t count);
// Gains and biases are weights too, so they have the values of bfloat16, as on the CPU.
std::vector<float> read_vector(const TensorSource& source);

}  // namespace estafet::cuda
