#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/geometry.h"
#include "cuda/kernels/global.h"

// All that a kernel asks of the device. A platform defines these before it includes the kernels.
namespace estafet::cuda {

ESTAFET_DEVICE int thread_index();
ESTAFET_DEVICE int block_index();
ESTAFET_DEVICE int block_count();
// The block's own, with unspecified content.
ESTAFET_DEVICE std::byte* shared_memory();
ESTAFET_DEVICE void sync_block();

// Every lane of a warp must call these together.
ESTAFET_DEVICE void sync_warp();
// The value of the lane whose number differs from this one's in the bits of `mask`.
ESTAFET_DEVICE uint32_t exchange_lanes(uint32_t value, int mask);
// Four 8 x 8 matrices of 16-bit elements. Lane l names row l % 8 of matrix l / 8, in shared memory, and receives from
// each matrix elements 2 * (l % 4) and the next of row l / 4.
ESTAFET_DEVICE void load_matrices(uint32_t (&fragments)[4], const std::byte* row);
// The same, but a lane receives element l / 4 of rows 2 * (l % 4) and the next.
ESTAFET_DEVICE void load_transposed_matrices(uint32_t (&fragments)[4], const std::byte* row);
// sums += a * b, of bfloat16 pairs. With g = lane / 4 and c = 2 * (lane % 4), a lane holds two neighbours from:
//   a:    (g, c), (g + 8, c), (g, c + 8), (g + 8, c + 8), as (row, term)
//   b:    (c, g), (c + 8, g), as (term, column)
//   sums: (g, c), (g + 8, c), as (row, column)
ESTAFET_DEVICE void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

// Starts to fill kCopyBytes of shared memory with `bytes` from `source`, and zeros behind them. With no bytes,
// `source` need only be aligned.
ESTAFET_DEVICE void copy_async(std::byte* destination, Global<const std::byte> source, int bytes);
// Closes a group of this thread's copies.
ESTAFET_DEVICE void commit_copies();
// Waits for all of this thread's groups but the last kPending.
template <int kPending>
ESTAFET_DEVICE void wait_for_copies();

// These return the old value.
ESTAFET_DEVICE uint32_t atomic_add(uint32_t& word, uint32_t value);
ESTAFET_DEVICE uint32_t atomic_or(uint32_t& word, uint32_t value);
ESTAFET_DEVICE uint32_t atomic_exchange(uint32_t& word, uint32_t value);

// Both are within two units in the last place. power_of_two is exactly 1 at 0, and exactly 0 at minus infinity.
ESTAFET_DEVICE float power_of_two(float exponent);
ESTAFET_DEVICE float reciprocal(float value);
// Rounds to nearest, ties to even.
ESTAFET_DEVICE uint32_t pack_bfloat16(float low, float high);

// Byte i of the result is the one of these eight that nibble i of `selector` names, from 0 to 7.
ESTAFET_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector);
ESTAFET_DEVICE float float16_value(uint16_t bits);
// Of four E4M3 codes, the lowest byte first. What the two codes for NaN give is unspecified.
ESTAFET_DEVICE void float8_values(uint32_t codes, float (&values)[4]);

}  // namespace estafet::cuda
