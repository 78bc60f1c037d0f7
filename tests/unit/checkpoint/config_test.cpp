#include "checkpoint/config.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/json.h"
#include "checkpoint/rope_settings.h"
#include "checkpoint/scratch_folder.h"

namespace estafet {
namespace {

ModelConfig config_of(std::string_view text, std::string_view overrides = "null", int max_model_len = 0) {
  const ScratchFolder folder;
  folder.write("config.json", text);
  return read_model_config(folder.path(), Json::parse(overrides), max_model_len);
}

int context_with(std::string_view scaling, int max_model_len = 0) {
  const auto text = fmt::format(R"({{"max_position_embeddings": 1000, "rope_scaling": {}}})", scaling);
  return config_of(text, "null", max_model_len).context_length;
}

GenerationConfig generation_of(std::string_view text, std::string_view overrides = "null", bool defaults = true) {
  const ScratchFolder folder;
  folder.write("generation_config.json", text);
  return read_generation_config(folder.path(), config_of(R"({"eos_token_id": 7})"), Json::parse(overrides), defaults);
}

TEST(ContextLength, FollowsTheScaling) {
  EXPECT_EQ(context_with("null"), 1000);
  EXPECT_EQ(context_with(R"({"type": "linear", "factor": 2.5})"), 2500);
  EXPECT_EQ(context_with(R"({"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 100})"), 1000);
  EXPECT_EQ(context_with(R"({"type": "linear", "factor": 1e300})"), 1 << 24);
}

TEST(ContextLength, DynamicAndLongRopeExtendItOnlyOnRequest) {
  constexpr std::string_view kDynamic = R"({"type": "dynamic", "factor": 4})";
  constexpr std::string_view kLongRope = R"({"type": "longrope", "original_max_position_embeddings": 100})";
  EXPECT_EQ(context_with(kDynamic), 1000);
  EXPECT_EQ(context_with(kDynamic, 1000), 1000);
  EXPECT_EQ(context_with(kDynamic, 1001), 4000);
  EXPECT_EQ(context_with(kLongRope), 100);
  EXPECT_EQ(context_with(kLongRope, 101), 1000);
}

TEST(ContextLength, YarnHasTheDeclaredOneUnlessMoreIsAskedFor) {
  constexpr std::string_view kYarn = R"({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 500})";
  EXPECT_EQ(context_with(kYarn), 1000);
  EXPECT_EQ(context_with(kYarn, 1001), 2000);
  EXPECT_EQ(context_with(R"({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 100})"), 1000);
}

TEST(HfOverrides, ReplaceAValueInEitherSpelling) {
  constexpr std::string_view kSaved =
      R"({"dtype": "float32", "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 500}})";
  EXPECT_EQ(config_of(kSaved, R"({"torch_dtype": "bfloat16"})").dtype, DType::kBFloat16);

  const RopeSettings new_theta = read_rope_settings(config_of(kSaved, R"({"rope_theta": 900})").settings);
  EXPECT_EQ(new_theta.theta, 900);
  EXPECT_EQ(new_theta.scaling, RopeScaling::kLinear);

  const RopeSettings unscaled = read_rope_settings(config_of(kSaved, R"({"rope_scaling": null})").settings);
  EXPECT_EQ(unscaled.theta, 500);
  EXPECT_EQ(unscaled.scaling, RopeScaling::kNone);
}

TEST(HfOverrides, KeepTheBasesOfBothTypesOfLayer) {
  constexpr std::string_view kSaved =
      R"({"rope_parameters": {"full_attention": {"rope_theta": 500}, "sliding_attention": {"rope_theta": 50}}})";
  const Settings scaled = config_of(kSaved, R"({"rope_scaling": {"type": "linear", "factor": 2}})").settings;
  EXPECT_EQ(read_rope_settings(scaled).theta, 500);
  EXPECT_EQ(scaled.number("rope_local_base_freq"), 50);
  EXPECT_EQ(read_rope_settings(config_of(kSaved, R"({"rope_theta": 900})").settings).theta, 900);
}

TEST(HfOverrides, KeepOrReplaceTheTurnedShare) {
  constexpr std::string_view kSaved = R"({"rope_parameters": {"rope_theta": 500, "partial_rotary_factor": 0.5}})";
  const auto share_with = [&](std::string_view overrides) {
    return read_rope_settings(config_of(kSaved, overrides).settings).turned_share;
  };
  EXPECT_EQ(share_with(R"({"rope_scaling": {"type": "yarn", "factor": 2}})"), 0.5);
  EXPECT_EQ(share_with(R"({"partial_rotary_factor": 0.25})"), 0.25);
}

TEST(HfOverrides, ReachTheMainAndTheCompressedRope) {
  constexpr std::string_view kSaved =
      R"({"rope_parameters": {"main": {"rope_theta": 500}, "compress": {"rope_theta": 50}}})";
  const Settings replaced = config_of(kSaved, R"({"rope_theta": 900, "compress_rope_theta": 90})").settings;
  EXPECT_EQ(read_rope_settings(replaced, "main").theta, 900);
  EXPECT_EQ(read_rope_settings(replaced, "compress").theta, 90);
  const Settings scaled = config_of(kSaved, R"({"rope_scaling": {"type": "linear", "factor": 2}})").settings;
  EXPECT_EQ(scaled.number("rope_theta"), 500);
  EXPECT_EQ(scaled.number("compress_rope_theta"), 50);
}

TEST(MultimodalConfig, GivesGemmaItsUsualContextAndLeavesTyingToTheOuterModel) {
  const ModelConfig config = config_of(R"({"model_type": "gemma3", "tie_word_embeddings": false, "text_config":
      {"tie_word_embeddings": true, "rope_scaling": {"rope_type": "linear", "factor": 8}}})");
  EXPECT_EQ(config.context_length, 131072);
  EXPECT_EQ(config.settings.flag("tie_word_embeddings"), false);
}

TEST(PythonFloats, AreReadBareOrWrappedButNotInStrings) {
  const Settings settings =
      config_of(R"({"a": "\" Infinity", "b": [-Infinity, {"__float__": "Infinity"}], "c": Infinity, "d": NaN})")
          .settings;
  EXPECT_EQ(settings.text("a"), "\" Infinity");
  EXPECT_THAT(settings.numbers("b"), testing::ElementsAre(-INFINITY, INFINITY));
  EXPECT_THAT([&] { settings.positive("c"); }, fails_with("c is"));
  EXPECT_THAT([&] { settings.number("d"); }, fails_with("d is"));
}

TEST(ModelConfigErrors, NameTheKeyAndItsValue) {
  EXPECT_THAT([] { context_with(R"({"type": "linear", "factor": "2"})"); },
              fails_with(R"(rope_scaling.factor is "2")"));
  EXPECT_THAT([] { context_with(R"({"spiral_section": [1]})"); }, fails_with("rope_scaling.spiral_section is [1]"));
  EXPECT_THAT([] { context_with("3"); }, fails_with("rope_scaling is 3"));
  EXPECT_THAT([] { config_of(R"({"max_position_embeddings": 1e12})"); }, fails_with("max_position_embeddings"));
  EXPECT_THAT([] { config_of("{}", "[1]"); }, fails_with("--hf-overrides"));
}

TEST(GenerationDefaults, MergeEndTokens) {
  EXPECT_THAT(generation_of(R"({"eos_token_id": [9, 7, 3]})").end_tokens, testing::ElementsAre(7, 9, 3));
  EXPECT_THAT(generation_of(R"({"eos_token_id": 9})", "null", false).end_tokens, testing::ElementsAre(7, 9));
  EXPECT_THAT(generation_of(R"({"eos_token_id": null})").end_tokens, testing::ElementsAre(7));
}

TEST(GenerationDefaults, OverridesWinOverTheFile) {
  constexpr std::string_view kFile = R"({"temperature": 0.6, "top_k": 20})";
  const GenerationConfig merged = generation_of(kFile, R"({"temperature": 0})");
  EXPECT_EQ(merged.temperature, 0);
  EXPECT_EQ(merged.top_k, 20);
  EXPECT_FALSE(merged.top_p);
  EXPECT_FALSE(generation_of(kFile, "null", false).top_k);
}

TEST(GenerationDefaults, AreChecked) {
  EXPECT_THAT([] { generation_of(R"({"top_p": 1.5})"); }, fails_with("generation_config.json: top_p is 1.5"));
  EXPECT_THAT([] { generation_of(R"({"eos_token_id": ["</s>"]})"); }, fails_with("eos_token_id"));
  EXPECT_THAT([] { generation_of("{}", R"({"temperature": -1})"); }, fails_with("--override-generation-config"));
}

}  // namespace
}  // namespace estafet
