#include "backend/cpu/latent/kernels.h"

#include <cstring>

#include "backend/cpu/kernels/width_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/latent/kernels_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace estafet::cpu::HWY_NAMESPACE {
namespace {

using latent::RowsToPack;

// Shuffles are cheap within 128 bits, so a transposition works on squares of four words.
constexpr int kSquare = 4;
constexpr hn::CappedTag<uint32_t, 2 * kSquare> kSquares;
constexpr int kSquareRows = hn::MaxLanes(kSquares);
using Squares = hn::Vec<decltype(kSquares)>;

// Four words of a row, and beside them those of the same row of the next square.
HWY_INLINE Squares load_square_row(const std::byte* const* rows, int64_t offset) {
  const hn::Full128<uint32_t> four;
  const auto first = hn::LoadU(four, reinterpret_cast<const uint32_t*>(rows[0] + offset));
#if HWY_MAX_BYTES > 16
  return hn::Combine(kSquares, hn::LoadU(four, reinterpret_cast<const uint32_t*>(rows[kSquare] + offset)), first);
#else
  return first;
#endif
}

HWY_INLINE void store_two_lines(Squares upper_rows, Squares lower_rows, std::byte* line) {
  const hn::RepartitionToWide<decltype(kSquares)> pairs;
  const auto upper = hn::BitCast(pairs, upper_rows);
  const auto lower = hn::BitCast(pairs, lower_rows);
  hn::StoreU(hn::InterleaveLower(pairs, upper, lower), pairs, reinterpret_cast<uint64_t*>(line));
  hn::StoreU(hn::InterleaveUpper(pairs, upper, lower), pairs, reinterpret_cast<uint64_t*>(line + kLineBytes));
}

HWY_INLINE void transpose_squares(const std::byte* const* rows, int64_t offset, std::byte* lines) {
  const Squares a = load_square_row(rows, offset);
  const Squares b = load_square_row(rows + 1, offset);
  const Squares c = load_square_row(rows + 2, offset);
  const Squares d = load_square_row(rows + 3, offset);
  store_two_lines(hn::InterleaveLower(kSquares, a, b), hn::InterleaveLower(kSquares, c, d), lines);
  store_two_lines(hn::InterleaveUpper(kSquares, a, b), hn::InterleaveUpper(kSquares, c, d), lines + 2 * kLineBytes);
}

void pack_keys(const RowsToPack& source) {
  const RowsToPack job = source;  // a copy, which the stores cannot alias
  const int64_t words = block_bytes(job.dtype) / kLineBytes;
  for (int first = 0; first < kPanelColumns; first += kSquareRows) {
    const std::byte* rows[kSquareRows];
    std::memcpy(static_cast<void*>(rows), static_cast<const void*>(job.rows + first), sizeof(rows));
    for (int64_t block = 0; block < job.blocks; ++block) {
      std::byte* lines = job.panels + block * job.block_stride + first * kWordBytes;
      for (int64_t word = 0; word < words; word += kSquare) {
        transpose_squares(rows, (block * words + word) * kWordBytes, lines + word * kLineBytes);
      }
    }
  }
}

HWY_INLINE void pair_terms(const uint16_t* first, const uint16_t* second, std::byte* line) {
  const hn::Rebind<uint16_t, WordTag> halves;
  for (int lane = 0; lane < kPanelColumns; lane += kLanes) {
    const Words low = hn::PromoteTo(kWords, hn::LoadU(halves, first + lane));
    const Words high = hn::PromoteTo(kWords, hn::LoadU(halves, second + lane));
    hn::StoreU(hn::Or(low, hn::ShiftLeft<16>(high)), kWords, reinterpret_cast<uint32_t*>(line) + lane);
  }
}

void pack_values(const RowsToPack& source) {
  const RowsToPack job = source;  // a copy, which the stores cannot alias
  for (int64_t block = 0; block < job.blocks; ++block) {
    std::byte* lines = job.panels + block * job.block_stride;
    if (job.dtype == DType::kFloat32) {
      for (int row = 0; row < kBlockTerms; ++row) {
        std::memcpy(lines + row * kLineBytes, job.rows[row] + block * kLineBytes, kLineBytes);
      }
      continue;
    }
    const auto terms = [&](int row) { return reinterpret_cast<const uint16_t*>(job.rows[row]) + block * kBlockTerms; };
    for (int row = 0; row < kBlockTerms; row += 2) pair_terms(terms(row), terms(row + 1), lines + row / 2 * kLineBytes);
  }
}

void widen_row(const std::byte* cell, int blocks, std::byte* widened) {
  constexpr hn::CappedTag<uint16_t, kBlockTerms> kHalves;
  const hn::Rebind<uint8_t, decltype(kHalves)> bytes;
  const int count = blocks * kBlockTerms;
  uint32_t scale = 0;
  std::memcpy(&scale, cell + count, sizeof(scale));
  const auto exponent = hn::Set(kHalves, static_cast<uint16_t>(scale));
  for (int i = 0; i < count; i += hn::MaxLanes(kHalves)) {
    const auto codes = hn::PromoteTo(kHalves, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(cell) + i));
    const auto magnitudes = hn::Add(hn::ShiftLeft<4>(hn::And(codes, hn::Set(kHalves, 0x7f))), exponent);
    const auto values = hn::Or(magnitudes, hn::ShiftLeft<8>(hn::And(codes, hn::Set(kHalves, 0x80))));
    hn::StoreU(hn::IfThenZeroElse(hn::Eq(codes, hn::Zero(kHalves)), values), kHalves,
               reinterpret_cast<uint16_t*>(widened) + i);
  }
}

void add_rectified(const float* scores, int blocks, float weight, float* sums) {
  for (int i = 0; i < blocks * kBlockTerms; i += kLanes) {
    const Floats term = hn::Mul(hn::Set(kFloats, weight), hn::ZeroIfNegative(hn::LoadU(kFloats, scores + i)));
    hn::StoreU(hn::Add(hn::LoadU(kFloats, sums + i), term), kFloats, sums + i);
  }
}

void add_to_pool(const latent::PooledToken& token, latent::RunningPool& pool) {
  for (int i = 0; i < token.count; i += kLanes) {
    const int rest = token.count - i;
    Floats score = hn::Zero(kFloats);
    if (token.gates != nullptr) {
      score = hn::Add(load_up_to(token.gates + i, rest), load_up_to(token.biases + i, rest));
      score = hn::Mul(score, hn::Set(kFloats, std::numbers::log2e_v<float>));
    }
    const Floats earlier = token.first ? score : hn::LoadU(kFloats, &pool.maxima[i]);
    const Floats largest = hn::Max(earlier, score);
    const Floats kept = token.first ? hn::Zero(kFloats) : power_of_two(hn::Sub(earlier, largest));
    const Floats weight = power_of_two(hn::Sub(score, largest));
    const Floats term = hn::Mul(weight, load_up_to(token.values + i, rest));
    store_up_to(largest, &pool.maxima[i], rest);
    store_up_to(hn::MulAdd(hn::LoadU(kFloats, &pool.totals[i]), kept, weight), &pool.totals[i], rest);
    store_up_to(hn::MulAdd(hn::LoadU(kFloats, &pool.sums[i]), kept, term), &pool.sums[i], rest);
  }
}

}  // namespace

latent::RowKernels latent_row_kernels() { return {&pack_keys, &pack_values, &widen_row, &add_rectified, &add_to_pool}; }

}  // namespace estafet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace estafet::cpu::latent {

RowKernels row_kernels(VectorWidth width) { return ESTAFET_FOR_WIDTH(width, latent_row_kernels)(); }

}  // namespace estafet::cpu::latent
#endif
