#include "bench/ceiling.h"

#include <gtest/gtest.h>

#include <array>

#include "base/json.h"
#include "bench/workloads.h"

namespace estafet::bench {
namespace {

constexpr ModelShape kQwen3Small{28, 1024, 16, 8, 128, 3072, 151936};

Roofline two_zen5_cores() {
  return {.float32_flops = 448e9,
          .bfloat16_flops = 913e9,
          .int8_ops = 1804e9,
          .int4_ops = 1804e9,
          .read_bytes_per_second = 50e9};
}

TEST(Ceiling, MatchesTheFiguresWorkedOutForTwoZen5Cores) {
  const Ceiling ceiling(kQwen3Small, two_zen5_cores(), {});
  constexpr std::array kExpected{972, 676, 42, 30, 238};
  for (size_t index = 0; index < kWorkloads.size(); ++index) {
    EXPECT_NEAR(ceiling_tokens_per_second(kWorkloads[index], ceiling), kExpected.at(index), 0.5)
        << kWorkloads[index].name;
  }
  EXPECT_NEAR(ceiling.step_seconds(16, 320), 0.036, 0.0005);
}

TEST(Ceiling, Float32ReadsTwiceTheBytesAndHasItsOwnPeak) {
  const Ceiling narrow(kQwen3Small, two_zen5_cores(), {});
  const Ceiling wide(kQwen3Small, two_zen5_cores(), {.dtype = DType::kFloat32});
  EXPECT_NEAR(wide.step_seconds(1, 100) / narrow.step_seconds(1, 100), 2, 1e-9);
  EXPECT_NEAR(wide.prefill_seconds(512) / narrow.prefill_seconds(512), 913.0 / 448, 1e-9);
}

TEST(Ceiling, QuantisedWeightsHaveTheIntegerPeakAndTheirOwnBytes) {
  const Ceiling int8(kQwen3Small, two_zen5_cores(), {.quantization = Quantization::kInt8});
  const Ceiling int4(kQwen3Small, two_zen5_cores(), {.quantization = Quantization::kInt4, .float8_cache = true});
  EXPECT_NEAR(512 / int8.prefill_seconds(512), 1810, 1);
  EXPECT_NEAR(4096 / int4.prefill_seconds(4096), 997, 1);
  EXPECT_NEAR(int8.step_seconds(1, 0) * 50e9, 596e6 * 8.5 / 8, 1e6);
  EXPECT_NEAR(int4.step_seconds(1, 0) * 50e9, (411e6 * 4.5 + 185e6 * 8.5) / 8, 1e6);
  EXPECT_NEAR((int4.step_seconds(1, 1) - int4.step_seconds(1, 0)) * 50e9, 28 * 2 * 1024, 1);
}

TEST(Ceiling, ALargeBatchIsBoundByArithmetic) {
  const Ceiling ceiling(kQwen3Small, two_zen5_cores(), {});
  EXPECT_NEAR(ceiling.step_seconds(256, 0), 256 * 2 * 596e6 / 913e9, 1e-3);
}

TEST(Ceiling, AShapeFallsBackOnTheUsualHeadSizeAndCount) {
  const Json config = {{"num_hidden_layers", 2},
                       {"hidden_size", 64},
                       {"num_attention_heads", 4},
                       {"intermediate_size", 96},
                       {"vocab_size", 300}};
  const ModelShape shape = read_model_shape(Settings(config, "config.json"));
  EXPECT_EQ(shape.kv_heads, 4);
  EXPECT_EQ(shape.head_size, 16);
}

TEST(Ceiling, KeepsTheBetterOfEachReading) {
  const Roofline best = best_of(two_zen5_cores(), {.float32_flops = 1, .read_bytes_per_second = 70e9});
  EXPECT_EQ(best.float32_flops, 448e9);
  EXPECT_EQ(best.read_bytes_per_second, 70e9);
}

}  // namespace
}  // namespace estafet::bench
