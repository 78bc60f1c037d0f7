#pragma once

#include <cstdint>

#include "base/quantized_source.h"

namespace estafet {

// A matrix of `form` whose values depend only on the seed and the position, lie about zero, and have a root mean
// square of roughly `magnitude`.
QuantizedSource make_random_codes(const QuantizedForm& form, int64_t columns, uint64_t seed, float magnitude);

}  // namespace estafet
