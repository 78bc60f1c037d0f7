#if defined(__x86_64__)
#include "backend/cpu/amx/amx.h"

#include <gmock/gmock.h>

#include <array>
#include <functional>

#include "backend/cpu/amx/software_tiles.h"
#include "backend/fixture.h"
#include "base/error.h"

namespace estafet::cpu::amx {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class AmxTest : public testing::Test {
 protected:
  void SetUp() override {
    if (emulated().name != "amx_emulated") GTEST_SKIP() << "the software tiles need AVX-512 with VNNI";
  }

  static const InstructionSet& emulated() {
    static const InstructionSet kSet = choose_instruction_set("amx_emulated");
    return kSet;
  }

  // Register 0 is one sum, 1 a row of two words, and 2 a column of two.
  static TileConfig one_sum() {
    TileConfig config;
    config.shape(0, 1, 4);
    config.shape(1, 1, 8);
    config.shape(2, 2, 4);
    return config;
  }

  template <typename Sum>
  static Sum dot(Sum sum, const void* row, const void* column, void (SoftwareTiles::*multiply)(int, int, int)) {
    SoftwareTiles tiles;
    tiles.configure(one_sum());
    tiles.load(0, &sum, 0);
    tiles.load(1, row, 0);
    tiles.load(2, column, 4);
    (tiles.*multiply)(0, 1, 2);
    tiles.store(0, &sum, 0);
    return sum;
  }

  static float bfloat16_dot(float sum, std::array<float, 4> row, std::array<float, 4> column) {
    std::array<uint16_t, 8> halves{};
    std::ranges::transform(row, halves.begin(), float_to_bfloat16);
    std::ranges::transform(column, halves.begin() + 4, float_to_bfloat16);
    return dot(sum, halves.data(), &halves[4], &SoftwareTiles::multiply_bfloat16);
  }
};

TEST_F(AmxTest, SoftwareTilesSumAsTheManualSays) {
  // One chain through the terms would give 1, and then 2^24.
  EXPECT_EQ(bfloat16_dot(0, {0x1p24F, 1, -0x1p24F, 1}, {1, 1, 1, 1}), 2);
  EXPECT_EQ(bfloat16_dot(0x1p24F, {1, 1, 0, 0}, {1, 1, 1, 1}), 0x1p24F + 2);
  // A denormal term, result and sum.
  EXPECT_EQ(bfloat16_dot(0, {0x1p-130F}, {0x1p100F}), 0);
  EXPECT_EQ(bfloat16_dot(0, {0x1p-100F}, {0x1p-30F}), 0);
  EXPECT_EQ(bfloat16_dot(0x1p-127F, {0x1p-126F}, {1}), 0x1p-126F);

  const std::array<int8_t, 8> row{-128, 127, 1, 0, 0, 0, 0, -1};
  const std::array<uint8_t, 8> column{255, 200, 3, 9, 9, 9, 9, 128};
  EXPECT_EQ(dot(5, row.data(), column.data(), &SoftwareTiles::multiply_bytes), 5 - 128 * 255 + 127 * 200 + 3 - 128);
}

TEST_F(AmxTest, SoftwareTilesFaultWhereTheProcessorWould) {
  const auto faults = [](const char* rule) { return ThrowsMessage<Error>(HasSubstr(rule)); };
  SoftwareTiles tiles;
  const auto product_with = [&](int tile, int rows, int bytes) -> std::function<void()> {
    return [&tiles, tile, rows, bytes] {
      TileConfig config = one_sum();
      config.shape(tile, rows, bytes);
      tiles.configure(config);
      tiles.multiply_bytes(0, 1, 2);
    };
  };
  EXPECT_THAT([&] { tiles.zero(0); }, faults("not configured"));
  EXPECT_THAT([&] { tiles.configure({.palette = 2}); }, faults("palette"));
  EXPECT_THAT([&] { tiles.configure({.zeros = {0, 1}}); }, faults("reserved"));
  EXPECT_THAT(product_with(8, 1, 4), faults("no such register"));
  EXPECT_THAT(product_with(3, 17, 4), faults("too large"));
  EXPECT_THAT(product_with(3, 1, 68), faults("too large"));
  EXPECT_THAT(product_with(3, 1, 0), faults("half empty"));
  EXPECT_THAT(product_with(2, 0, 0), faults("no shape"));
  EXPECT_THAT(product_with(1, 1, 6), faults("whole words"));
  EXPECT_THAT(product_with(0, 2, 4), faults("do not match"));
  EXPECT_THAT(product_with(0, 1, 8), faults("do not match"));
  EXPECT_THAT(product_with(2, 3, 4), faults("do not match"));
  EXPECT_THAT([&] { tiles.multiply_bfloat16(0, 1, 1); }, faults("twice"));
}

TEST_F(AmxTest, TheStartUpCheckFindsAWrongTile) {
  EXPECT_EQ(check_products(emulated()), "");

  InstructionSet swapped = emulated();
  swapped.kernels.bfloat16.multiply[32] = [](const TileProduct& product) {
    emulated().kernels.bfloat16.multiply[32](product);
    for (int row = 16; row < 32; ++row) {
      float* sums = product.sums + row * product.sums_stride;
      std::swap_ranges(sums, sums + 16, sums + 16);
    }
  };
  EXPECT_EQ(check_products(swapped), "its bfloat16 products are wrong");

  InstructionSet last_bit = emulated();
  last_bit.kernels.bfloat16.multiply[17] = [](const TileProduct& product) {
    emulated().kernels.bfloat16.multiply[17](product);
    float& sum = product.sums[16 * product.sums_stride];
    if (product.resume) sum = std::nextafter(sum, HUGE_VALF);
  };
  EXPECT_EQ(check_products(last_bit), "its bfloat16 products change at a row count of 17");

  InstructionSet lost_group = emulated();
  lost_group.matrix_unit.multiply = [](const IntegerProduct& product, int rows) {
    IntegerProduct shorter = product;
    shorter.groups -= rows == 31 ? 1 : 0;
    emulated().matrix_unit.multiply(shorter, rows);
  };
  EXPECT_EQ(check_products(lost_group), "its integer products are wrong at a row count of 31");
}

TEST_F(AmxTest, ASetThatFailsItsCheckGivesWayToTheNext) {
  std::array sets{emulated(), choose_instruction_set("avx512")};
  sets[0].name = "amx";
  sets[0].emulated = false;
  sets[0].start = &check_products;
  EXPECT_EQ(choose_instruction_set("", sets).name, "amx");
  sets[0].matrix_unit.multiply_expanded = sets[0].matrix_unit.multiply;
  EXPECT_EQ(choose_instruction_set("", sets).name, "avx512");
  EXPECT_EQ(choose_instruction_set("amx", sets).name, "avx512");

  // A cap is the way past tiles that would crash.
  sets[0].start = [](const InstructionSet&) -> std::string { fail(ErrorKind::kInternal, "started"); };
  EXPECT_EQ(choose_instruction_set("avx512", sets).name, "avx512");
}

TEST_F(AmxTest, AsksForTheTilesAndSaysWhyThereAreNone) {
  if (processor_has_it()) GTEST_SKIP() << "this processor has tiles";
  EXPECT_THAT(request_tiles(), HasSubstr("does not grant the tiles"));
  EXPECT_THAT(cpu_instruction_sets(), testing::Not(testing::Contains("amx")));
}

TEST_F(AmxTest, ThePeakCountsWholeSteps) {
  EXPECT_EQ(emulated().kernels.bfloat16.run_at_peak(8), 3 * 4 * (2 * 16 * 16 * 32));
  EXPECT_EQ(emulated().matrix_unit.run_at_peak(8), 3 * 4 * (2 * 16 * 16 * 64));
}

// Together these rows outgrow half of a second-level cache of 2 MiB, so a task takes several pairs of panels.
TEST_F(AmxTest, LongRowsHaveTheSameBitsInTasksOfSeveralPairs) {
  constexpr int kInputs = 6600;
  const Matrix w = Matrix::random(150, kInputs, 1);
  Matrix x = Matrix::random(128, kInputs, 2);
  for (const Quantization quantization : {Quantization::kNone, Quantization::kInt8}) {
    const auto backend = make_cpu_backend(
        {.threads = 1, .dtype = DType::kBFloat16, .instruction_set = "amx_emulated", .quantization = quantization});
    const auto linear = backend->load_linear({{w.source()}});
    Matrix apart{x.rows, w.rows};
    for (int row = 0; row < x.rows; row += 8) {
      backend->linear(*linear, x.tensor().slice_rows(row, 8), apart.tensor().slice_rows(row, 8), {});
    }
    EXPECT_TRUE(same_bits(apply_linear(*backend, *linear, x, w.rows), apart));
  }
}

}  // namespace
}  // namespace estafet::cpu::amx
#endif
