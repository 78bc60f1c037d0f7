#include "model/registry.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "backend/cpu/cpu_backend.h"
#include "base/json.h"
#include "checkpoint/scratch_folder.h"

namespace estafet {
namespace {

// A small model with dummy weights. `changes` are members of its config.json.
class DummyModel {
 public:
  explicit DummyModel(std::string_view changes) : config_(make_config(changes)) {
    loaded_ = load_model(config_, *weights_, *backend_);
    std::iota(pages_.begin(), pages_.end(), 0);
    loaded_.model->allocate_cache({.pages = count_of(pages_)});
  }

  const std::string& identity() const { return loaded_.identity; }
  int64_t counted_parameters() const { return check_model_config(config_).cost.parameters; }

  void check_on(const Capabilities& device) const { check_model_config(config_, {}, &device); }

  bool forward(const std::vector<TokenId>& tokens, int position, const LayerObserver& observer = {},
               const std::vector<GivenEmbeddings>& embeddings = {}) {
    const int count = count_of(tokens);
    batch_ = {tokens, {{position, count, {&pages_, 1}}}, {count - 1}, embeddings};
    return loaded_.model->forward(batch_, observer);
  }

  // With placeholders, no step is told the token that the one before it chose.
  std::vector<TokenId> continue_greedily(std::vector<TokenId> input, int count, bool placeholders = false) {
    const SamplingParams greedy{.temperature = 0};
    std::vector<TokenId> output;
    for (int position = 0; count_of(output) < count; input = {placeholders ? placeholder_for(0) : output.back()}) {
      forward(input, position);
      position += count_of(input);
      loaded_.model->sample(std::array{SampleRow{.params = &greedy}});
      output.push_back(loaded_.model->queue().finish_step()->wait().front().token);
    }
    return output;
  }

  std::vector<float> last_hidden_state(const std::vector<TokenId>& tokens,
                                       const std::vector<GivenEmbeddings>& embeddings = {}) {
    forward(tokens, 0, {}, embeddings);
    std::vector<float> state = loaded_.model->hidden_states();
    loaded_.model->queue().finish_step()->wait();
    return state;
  }

  // A row of one of the checkpoint's two tables, as the backend rounds it.
  std::vector<float> table_row(const std::string& name, TokenId token) const {
    const auto table = backend_->load_linear({.weights = {weights_->tensor(name, std::array<int64_t, 2>{1000, 64})}});
    std::vector<float> row(64);
    backend_->look_up(*table, {0, 1000}, {&token, DType::kInt32, 1, 1}, {row.data(), DType::kFloat32, 1, 64, 64});
    return row;
  }

 private:
  static ModelConfig make_config(std::string_view changes) {
    Json config = Json::parse(R"({"model_type": "llama", "vocab_size": 1000, "hidden_size": 64, "head_dim": 16,
        "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2,
        "num_experts": 16, "moe_intermediate_size": 32})");
    config.update(Json::parse(fmt::format("{{{}}}", changes)));
    const ScratchFolder folder;
    folder.write("config.json", config.dump());
    return read_model_config(folder.path(), nullptr);
  }

  ModelConfig config_;
  std::unique_ptr<Weights> weights_ = make_dummy_weights();
  std::unique_ptr<Backend> backend_ = make_cpu_backend({.threads = 1});
  LoadedModel loaded_;
  Batch batch_;
  PageTable pages_ = PageTable(16);
};

TEST(Identity, IgnoresSpellingAndSettingsThatLeaveKvAlone) {
  const DummyModel published(R"("rope_theta": 500000, "rope_scaling": {"type": "linear", "factor": 2})");
  const DummyModel saved(R"("architectures": ["LlamaForCausalLM"], "_name_or_path": "elsewhere", "eos_token_id": 5,
      "max_position_embeddings": 99, "head_dim": null, "rms_norm_eps": 1e-6,
      "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 5e5})");
  EXPECT_EQ(published.identity(), saved.identity());
}

TEST(Identity, SeesEverySettingThatShapesKv) {
  std::set<std::string> identities;
  for (const char* changes : {
           "",
           R"("rope_theta": 10001)",
           R"("rope_scaling": {"type": "linear", "factor": 2})",
           R"("rope_scaling": {"type": "yarn", "factor": 2})",
           R"("rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 1.5})",
           R"("rms_norm_eps": 1e-5)",
           R"("num_hidden_layers": 2)",
           R"("intermediate_size": 97)",
           R"("mlp_bias": true)",
           R"("num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32)",
           R"("model_type": "qwen2")",
           R"("model_type": "qwen3")",
           R"("model_type": "mistral", "sliding_window": 8)",
           R"("model_type": "mistral", "sliding_window": 9)",
           R"("model_type": "qwen3_moe")",
           R"("model_type": "qwen3_moe", "num_experts_per_tok": 2)",
           R"("model_type": "qwen3_moe", "norm_topk_prob": true)",
           R"("model_type": "glm", "attention_bias": false, "partial_rotary_factor": 1, "rms_norm_eps": 1e-6)",
           R"("model_type": "gemma3_text")",
           R"("model_type": "gemma3_text", "rope_local_base_freq": 100)",
           R"("model_type": "gemma3_text", "query_pre_attn_scalar": 100)",
           R"("model_type": "gemma3_text", "hidden_activation": "silu")",
       }) {
    EXPECT_TRUE(identities.insert(DummyModel(changes).identity()).second) << changes;
  }
}

TEST(Identity, SeesTheMechanismsThatFewFamiliesHave) {
  const std::vector<std::pair<const char*, std::vector<const char*>>> families{
      {R"("model_type": "gemma2")", {R"("attn_logit_softcapping": 40)", R"("attn_logit_softcapping": null)"}},
      {R"("model_type": "llama4_text", "num_hidden_layers": 4, "intermediate_size_mlp": 16)",
       {R"("attention_chunk_size": 99)", R"("attn_scale": 0.2)", R"("floor_scale": 99)", R"("use_qk_norm": false)",
        R"("attn_temperature_tuning": false)", R"("no_rope_layers": [1, 0, 1, 1])"}},
      {R"("model_type": "ministral3")",
       {R"("rope_parameters": {"rope_theta": 1e6})",
        R"("rope_parameters": {"rope_theta": 1e6, "llama_4_scaling_beta": 1, "original_max_position_embeddings": 9})"}},
      {R"("model_type": "gpt2", "n_positions": 8)",
       {R"("scale_attn_weights": false)", R"("scale_attn_by_inverse_layer_idx": true)", R"("layer_norm_epsilon": 1)"}},
      {R"("model_type": "gemma4_text", "global_head_dim": 16, "vocab_size_per_layer_input": 1000)",
       {R"("attention_k_eq_v": true)", R"("hidden_size_per_layer_input": 0)",
        R"("num_kv_shared_layers": 1, "layer_types": ["full_attention", "full_attention", "full_attention"])"}}};
  for (const auto& [family, changes] : families) {
    std::set identities{DummyModel(family).identity()};
    for (const char* change : changes) {
      EXPECT_TRUE(identities.insert(DummyModel(fmt::format("{}, {}", family, change)).identity()).second) << change;
    }
  }
}

TEST(Summary, CountsEachParameterOnce) {
  constexpr int kTable = 1000 * 64;
  constexpr int kLayer = 64 * (64 + 32 + 32 + 64) + 3 * 64 * 96 + 2 * 64;
  constexpr int kBiases = (64 + 32 + 32 + 64) + (96 + 96 + 64);
  EXPECT_EQ(DummyModel(R"("tie_word_embeddings": true)").counted_parameters(), kTable + 3 * kLayer + 64);
  EXPECT_EQ(DummyModel(R"("attention_bias": true, "mlp_bias": true)").counted_parameters(),
            2 * kTable + 3 * (kLayer + kBiases) + 64);
}

TEST(Forward, ReportsLayersInOrderAndStopsWhenTold) {
  DummyModel model("");
  std::vector<int> seen;
  const auto stop_at = [&](int last) {
    return [&seen, last](int layer) {
      seen.push_back(layer);
      return layer != last;
    };
  };
  EXPECT_FALSE(model.forward({1, 2}, 0, stop_at(1)));
  EXPECT_TRUE(model.forward({1, 2}, 0, stop_at(-1)));
  EXPECT_THAT(seen, testing::ElementsAre(0, 1, 0, 1, 2));
}

TEST(Forward, APlaceholderIsTheTokenThatThePreviousStepChose) {
  DummyModel model("");
  EXPECT_EQ(model.continue_greedily({1, 2, 3}, 20, /*placeholders=*/true), model.continue_greedily({1, 2, 3}, 20));
}

TEST(Forward, TakesEmbeddingsInPlaceOfTokens) {
  DummyModel model("");
  const std::vector<float> embedding = model.table_row("model.embed_tokens.weight", 7);
  EXPECT_EQ(model.last_hidden_state({1, 0, 3}, {{1, embedding}}), model.last_hidden_state({1, 7, 3}));
  EXPECT_NE(model.last_hidden_state({1, 0, 3}), model.last_hidden_state({1, 7, 3}));
}

TEST(Forward, GivesTheHiddenStateThatTheHeadReads) {
  DummyModel model("");
  const std::vector<float> state = model.last_hidden_state({1, 7, 3});
  ASSERT_EQ(state.size(), 64);
  std::vector<double> logits(1000);
  for (TokenId token = 0; token < count_of(logits); ++token) {
    logits[token] =
        std::inner_product(state.begin(), state.end(), model.table_row("lm_head.weight", token).begin(), 0.0);
  }
  EXPECT_EQ(std::ranges::max_element(logits) - logits.begin(), model.continue_greedily({1, 7, 3}, 1).front());
}

TEST(Survey, RefusesByNameWhatIsPastALimitOfTheDevice) {
  const DummyModel model(R"("model_type": "deepseek_v3", "kv_lora_rank": 32, "qk_nope_head_dim": 16,
      "qk_rope_head_dim": 8, "v_head_dim": 16, "q_lora_rank": 16)");
  EXPECT_NO_THROW(model.check_on({.device = "small"}));
  EXPECT_NO_THROW(model.check_on({.device = "small", .most_latent_elements = 40}));
  EXPECT_THAT([&] { model.check_on({.device = "small", .most_latent_elements = 39}); },
              fails_with("DeepseekV3ForCausalLM has latent keys of 40 elements (over 39), which --device small does"));
}

TEST(Architecture, AnUnknownOneIsRefusedWithTheNearestThatRuns) {
  const auto refusal = [](const char* architecture, const char* text_type = "") {
    try {
      check_architecture(Settings({{"architectures", {architecture}}, {kTextModelTypeKey, text_type}}, "config.json"));
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  using testing::EndsWith;
  using testing::HasSubstr;
  EXPECT_THAT(refusal("Qwen3OmniMoeForConditionalGeneration"), EndsWith("the nearest that runs is Qwen3ForCausalLM"));
  EXPECT_THAT(refusal("LlamaForTokenClassification"),
              EndsWith("one for sequence classification; the nearest that runs is LlamaForCausalLM"));
  EXPECT_THAT(refusal("InternVLChatModel", "qwen2"),
              EndsWith("not supported; the nearest that runs is Qwen2ForCausalLM, the kind of its text model"));
  EXPECT_THAT(refusal("ChatGLMModel"), HasSubstr("GlmForCausalLM"));
  // Sharing a few letters with Mixtral or MiniMax does not make it one of them.
  EXPECT_THAT(refusal("MinervaForCausalLM"), HasSubstr("those that run are"));
}

TEST(DummyOutput, VariesAndDependsOnTheStartOfThePrompt) {
  for (const char* type : {"llama", "qwen2", "qwen3", "qwen3_moe"}) {
    DummyModel model(fmt::format(R"("model_type": "{}", "tie_word_embeddings": true, "num_hidden_layers": 12)", type));
    std::vector<TokenId> prompt(100);
    std::iota(prompt.begin(), prompt.end(), 0);
    const std::vector<TokenId> output = model.continue_greedily(prompt, 32);
    EXPECT_GT(std::set(output.begin(), output.end()).size(), 16) << type;
    prompt[0] = 500;
    EXPECT_NE(model.continue_greedily(prompt, 32), output) << type;
  }
}

}  // namespace
}  // namespace estafet
