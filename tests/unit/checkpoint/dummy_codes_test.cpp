#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "base/json.h"
#include "checkpoint/weights.h"

namespace estafet {
namespace {

constexpr std::array<int64_t, 2> kDummyMatrix{64, 256};
constexpr std::array<int64_t, 3> kDummyStack{2, 32, 256};

std::unique_ptr<Weights> dummy_weights_for(const std::string& declaration) {
  const Settings config(Json::parse(R"({"quantization_config": )" + declaration + "}"), "config.json");
  return make_dummy_weights(read_quantization_scheme(config, std::nullopt));
}

// Of the codes; 0 if there are none.
int dummy_bits(Weights& weights, const std::string& name) {
  const TensorSource source =
      name.ends_with(".weight") ? weights.tensor(name, kDummyMatrix) : weights.tensor(name, kDummyStack);
  return source.quantized ? source.quantized->bits : 0;
}

TEST(DummyCodes, KeepTheMeanAndTheSpreadOfPlainDummyWeights) {
  for (const char* declaration :
       {R"({"quant_method": "awq", "bits": 4, "group_size": 128})",
        R"({"quant_method": "gptq", "bits": 8, "group_size": -1})",
        R"({"quant_method": "fp8", "weight_block_size": [128, 128]})", R"({"quant_algo": "NVFP4"})",
        R"({"quant_algo": "MXFP4"})", R"({"quant_algo": "W8A16"})"}) {
    SCOPED_TRACE(declaration);
    const auto weights = dummy_weights_for(declaration);
    const TensorSource source = weights->tensor("model.layers.0.mlp.up_proj.weight", kDummyMatrix);
    ASSERT_TRUE(source.quantized);
    std::vector<float> values(source.rows * source.columns);
    source.read_rows(0, source.rows, values.data());
    double sum = 0;
    double squares = 0;
    for (const double value : values) {
      sum += value;
      squares += value * value;
    }
    // A row of 256 has unit length.
    EXPECT_NEAR(std::sqrt(squares / 64), 1, 0.35);
    EXPECT_NEAR(sum / 64 / 16, 0, 0.03);

    const auto plain = make_dummy_weights();
    plain->tensor("model.layers.0.mlp.up_proj.weight", kDummyMatrix);
    EXPECT_NE(weights->digest(), plain->digest());
  }
}

TEST(DummyCodes, LeaveOutWhatTheCheckpointDoesInAnyOfItsSpellings) {
  const auto listed = dummy_weights_for(R"({"quant_algo": "NVFP4", "ignore": [
      "model.language_model.layers.1.self_attn*", "model.layers.2.mlp.up_proj", "model.visual.layers.3*"]})");
  EXPECT_EQ(dummy_bits(*listed, "model.layers.1.self_attn.q_proj.weight"), 0);
  EXPECT_EQ(dummy_bits(*listed, "model.layers.11.self_attn.q_proj.weight"), 4);
  EXPECT_EQ(dummy_bits(*listed, "model.layers.2.mlp.up_proj.weight"), 0);
  EXPECT_EQ(dummy_bits(*listed, "model.layers.3.mlp.up_proj.weight"), 4);
  for (const char* name : {"model.embed_tokens.weight", "lm_head.weight", "model.layers.0.mlp.gate.weight"}) {
    EXPECT_EQ(dummy_bits(*listed, name), 0) << name;
  }

  const auto patterned = dummy_weights_for(R"({"quant_method": "compressed-tensors", "ignore": ["re:.*layers\\.\\d\\."],
      "config_groups": {"a": {"targets": ["Linear"], "weights": {"num_bits": 4}},
                        "b": {"targets": ["re:.*down_proj"], "weights": {"num_bits": 8}}}})");
  EXPECT_EQ(dummy_bits(*patterned, "model.layers.1.mlp.up_proj.weight"), 0);
  EXPECT_EQ(dummy_bits(*patterned, "model.layers.10.mlp.up_proj.weight"), 4);
  EXPECT_EQ(dummy_bits(*patterned, "model.layers.10.mlp.down_proj.weight"), 8);
}

TEST(DummyCodes, GiveExpertsTheirOwnFormat) {
  const auto mixed = dummy_weights_for(R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {
      "backbone.layers.1.mixer.experts.0.up_proj": {"quant_algo": "W4A16_NVFP4"}, "lm_head": {"quant_algo": "FP8"}}})");
  EXPECT_EQ(dummy_bits(*mixed, "model.layers.1.mlp.experts.up_proj"), 4);
  EXPECT_EQ(dummy_bits(*mixed, "model.layers.2.mlp.experts.up_proj"), 0);
  EXPECT_EQ(dummy_bits(*mixed, "lm_head.weight"), 8);

  const auto v4 = dummy_weights_for(R"({"quant_method": "fp8", "expert_dtype": "fp4"})");
  EXPECT_EQ(dummy_bits(*v4, "model.layers.1.mlp.experts.gate_up_proj"), 4);
  EXPECT_EQ(dummy_bits(*v4, "model.layers.1.mlp.shared_experts.up_proj.weight"), 8);
}

}  // namespace
}  // namespace estafet
