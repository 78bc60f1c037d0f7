#include "bench/ceiling.h"

#include <gtest/gtest.h>

#include <array>

#include "base/json.h"
#include "bench/workloads.h"
#include "model/registry.h"

namespace estafet::bench {
namespace {

ModelCost qwen3_small() {
  Json config = Json::parse(R"({"model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 1024, "head_dim": 128,
      "num_attention_heads": 16, "num_key_value_heads": 8, "intermediate_size": 3072, "vocab_size": 151936,
      "tie_word_embeddings": true})");
  return check_model_config({.settings = Settings(std::move(config), "config.json")}).cost;
}

Roofline two_zen5_cores() {
  return {.float32_flops = 448e9,
          .bfloat16_flops = 913e9,
          .int8_ops = 1804e9,
          .int4_ops = 1804e9,
          .read_bytes_per_second = 60e9,
          .typical_read_bytes_per_second = 50e9};
}

TEST(Ceiling, MatchesTheFiguresWorkedOutForTwoZen5Cores) {
  const Ceiling ceiling(qwen3_small(), two_zen5_cores(), {});
  constexpr std::array kExpected{972, 676, 42, 30, 238};
  for (size_t index = 0; index < kExpected.size(); ++index) {
    EXPECT_NEAR(ceiling_tokens_per_second(kWorkloads[index], ceiling), kExpected.at(index), 0.5)
        << kWorkloads[index].name;
  }
  EXPECT_NEAR(ceiling.step_seconds(16, 320), 0.036, 0.0005);
}

TEST(Ceiling, Float32ReadsTwiceTheBytesAndHasItsOwnPeak) {
  const Ceiling narrow(qwen3_small(), two_zen5_cores(), {});
  const Ceiling wide(qwen3_small(), two_zen5_cores(), {.dtype = DType::kFloat32});
  EXPECT_NEAR(wide.step_seconds(1, 100) / narrow.step_seconds(1, 100), 2, 1e-9);
  EXPECT_NEAR(wide.prefill_seconds(512) / narrow.prefill_seconds(512), 913.0 / 448, 1e-9);
}

TEST(Ceiling, QuantisedWeightsHaveTheIntegerPeakAndTheirOwnBytes) {
  const Ceiling int8(qwen3_small(), two_zen5_cores(), {.quantization = Quantization::kInt8});
  const Ceiling int4(qwen3_small(), two_zen5_cores(), {.quantization = Quantization::kInt4, .float8_cache = true});
  EXPECT_NEAR(512 / int8.prefill_seconds(512), 1810, 1);
  EXPECT_NEAR(4096 / int4.prefill_seconds(4096), 997, 1);
  EXPECT_NEAR(int8.step_seconds(1, 0) * 50e9, 596e6 * 8.25 / 8, 1e6);
  EXPECT_NEAR(int4.step_seconds(1, 0) * 50e9, (411e6 * 4.5 + 185e6 * 8.25) / 8, 1e6);
  EXPECT_NEAR((int4.step_seconds(1, 1) - int4.step_seconds(1, 0)) * 50e9, 28 * 2 * 1024, 1);
}

TEST(Ceiling, ALargeBatchIsBoundByArithmetic) {
  const Ceiling ceiling(qwen3_small(), two_zen5_cores(), {});
  EXPECT_NEAR(ceiling.step_seconds(256, 0), 256 * 2 * 596e6 / 913e9, 1e-3);
}

TEST(Ceiling, AWindowBoundsAttentionAndStateIsReadOnce) {
  const Ceiling ceiling({.state_values = 5, .contexts = {{.multiply_adds = 3, .values_read = 7, .most_tokens = 10}}},
                        {.bfloat16_flops = 1, .typical_read_bytes_per_second = 1}, {});
  EXPECT_EQ(ceiling.step_seconds(1, 1000), 5 * 4 + 7 * 10 * 2);
  EXPECT_EQ(ceiling.prefill_seconds(100), 2 * 3 * (10 * 10 / 2 + 90 * 10));
}

TEST(Ceiling, ABatchReadsEachExpertThatAnyOfItsTokensChooses) {
  Json config = Json::parse(R"({"model_type": "qwen3_moe", "num_hidden_layers": 1, "hidden_size": 64, "vocab_size": 32,
      "num_attention_heads": 2, "num_key_value_heads": 2, "moe_intermediate_size": 32, "num_experts": 8,
      "num_experts_per_tok": 2, "intermediate_size": 32, "head_dim": 32})");
  const Ceiling ceiling(check_model_config({.settings = Settings(std::move(config), "config.json")}).cost,
                        {.bfloat16_flops = 1e9, .typical_read_bytes_per_second = 1}, {});
  const auto further_experts = [&](int batch) {
    return (ceiling.step_seconds(batch, 0) - ceiling.step_seconds(1, 0)) / (3 * 64 * 32 * 2);
  };
  EXPECT_NEAR(further_experts(2), 1.5, 1e-6);  // each of the second token's two is new three times in four
  EXPECT_NEAR(further_experts(100), 6, 1e-6);
}

TEST(Ceiling, KeepsTheBetterOfEachPeakAndTheMeanTypicalReading) {
  const Roofline machine = between(
      two_zen5_cores(), {.float32_flops = 1, .read_bytes_per_second = 70e9, .typical_read_bytes_per_second = 40e9});
  EXPECT_EQ(machine.float32_flops, 448e9);
  EXPECT_EQ(machine.read_bytes_per_second, 70e9);
  EXPECT_EQ(machine.typical_read_bytes_per_second, 45e9);
}

TEST(Ceiling, StoredWeightsHaveTheirOwnBytesAndEachFormatItsPeak) {
  const Roofline machine{.bfloat16_flops = 1, .int8_ops = 2, .int4_ops = 4, .typical_read_bytes_per_second = 1e-3};
  const StoredWeights stored{.layers = {.bytes = 0.75, .narrow_codes = 0.5, .byte_codes = 0.25}, .head = {.bytes = 2}};
  const Ceiling ceiling({.layer_weights = 80, .head_weights = 10}, machine, {}, stored);
  EXPECT_DOUBLE_EQ(ceiling.prefill_seconds(1), 2 * (40 / 4.0 + 20 / 2.0 + 20));
  EXPECT_DOUBLE_EQ(ceiling.step_seconds(1, 0), (60 + 20) * 1e3);
}

}  // namespace
}  // namespace estafet::bench
