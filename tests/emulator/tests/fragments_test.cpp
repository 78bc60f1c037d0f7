// CuTe describes the same instructions, and has met the hardware. Its headers need the CUDA toolkit's.
#include "emulator/fragments.h"

#include <gtest/gtest.h>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

namespace estafet::emulator {
namespace {

using Mma = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;

// CuTe numbers a matrix's elements down its columns. Its B has a row for each column of the product.
TEST(Fragments, AreThoseOfCuteForTheMatrixInstruction) {
  static_assert(cute::size<0>(Mma::Shape_MNK{}) == cuda::kMmaRows &&
                cute::size<1>(Mma::Shape_MNK{}) == cuda::kMmaColumns &&
                cute::size<2>(Mma::Shape_MNK{}) == cuda::kMmaDepth && cute::size(Mma::ThrID{}) == cuda::kWarpSize);
  for (int lane = 0; lane < cuda::kWarpSize; ++lane) {
    for (int value = 0; value < 8; ++value) {
      const int a = Mma::ALayout{}(lane, value);
      EXPECT_EQ(place_in_a(lane, value), (Coordinate{a % 16, a / 16}));
    }
    for (int value = 0; value < 4; ++value) {
      const int b = Mma::BLayout{}(lane, value);
      const int sum = Mma::CLayout{}(lane, value);
      EXPECT_EQ(place_in_b(lane, value), (Coordinate{b / 8, b % 8}));
      EXPECT_EQ(place_in_sums(lane, value), (Coordinate{sum % 16, sum / 16}));
    }
  }
}

// CuTe maps both sides of a copy, bit by bit, to one numbering.
TEST(Fragments, AreThoseOfCuteForLoadingMatrices) {
  using Load = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
  using Transposed = cute::Copy_Traits<cute::SM75_U16x8_LDSM_T>;
  for (int lane = 0; lane < cuda::kWarpSize; ++lane) {
    for (int value = 0; value < 8; ++value) {
      const Coordinate source = place_in_rows(lane, value);
      EXPECT_EQ(Load::DstLayout{}(lane, 16 * value), Load::SrcLayout{}(source.row, 16 * source.column));
      const Coordinate across = place_in_columns(lane, value);
      EXPECT_EQ(Transposed::DstLayout{}(lane, 16 * value), Transposed::SrcLayout{}(across.row, 16 * across.column));
    }
  }
}

}  // namespace
}  // namespace estafet::emulator
