#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/kernels/compact_format.h"

namespace estafet::cpu {

// Writes `count` rows of `inputs` codes as the columns of `pair` from `first_column` on.
void pack_codes(const QuantizedRows& rows, int count, int inputs, const CompactFormat& format, std::byte* pair,
                int first_column);

// The values of one column of a pair, in the order of its terms.
void decode_column(const std::byte* pair, const CompactFormat& format, int column, std::span<float> values);
// The same for one of format_of()'s.
void decode_mixed_column(const std::byte* pair, const GroupFormat& format, int column, std::span<float> values);

}  // namespace estafet::cpu
