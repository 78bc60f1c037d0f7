#include "backend/hyper_ops.h"
#include "model/layers/residual/gated_connection.h"
#include "model/layers/residual/ngram_layer.h"
#include "model/settings/attention.h"
#include "model/settings/common.h"
#include "model/settings/ngrams.h"
#include "model/settings/qwen_hybrid.h"
#include "model/settings/recurrent.h"

namespace estafet {
namespace {

// What transformers assumes for a key that is absent.
constexpr std::string_view kQwen4Defaults = R"({
  "hc_count": 4, "hc_lowrank": 320, "ngram_size": 3, "heads_per_ngram": 8, "ngram_vocab_size_base": 20000000,
  "make_ngram_vocab_size_divisible_by": 128, "split_ngram_parts": 512, "num_key_value_heads": 2,
  "num_experts_per_tok": 10, "max_position_embeddings": 32768})";

IndexerSpec read_qwen4_indexer(const Settings& settings, const AttentionSpec& attention) {
  settings.require_number("indexer_kv_heads", 1);
  IndexerSpec indexer{.hidden_size = attention.hidden_size,
                      .heads = settings.required_count("indexer_n_heads", kMaxHeads),
                      .head_size = read_index_head_size(settings, "indexer_head_dim", attention.rope.value().turned())};
  read_index_groups(settings, "indexer_budget", "indexer_compress_ratio", indexer);
  return indexer;
}

Plan<Mixer> read_qwen4_mixers(const ModelConfig& config, const DecoderSpec& spec) {
  const Settings& settings = config.settings;
  QwenMixers mixers =
      read_qwen_mixers(config, spec, 1, {"indexed_attention", "full_attention", "qwen_sparse_attention"});
  settings.require_text("output_gate_type", {"silu", "sigmoid"});
  if (settings.text("output_gate_type") == "sigmoid") mixers.delta_net.output_gate = GateKind::kSigmoid;
  if (any_layer(mixers.attends)) mixers.attention.group_index = read_qwen4_indexer(settings, mixers.attention);
  return mixers.plan();
}

Blueprint describe_qwen4_exp(const ModelConfig& given) {
  const ModelConfig config = with_defaults(given, kQwen4Defaults);
  const Settings& settings = config.settings;
  DecoderSpec spec = read_qwen_decoder(settings);
  const Strands strands{settings.required_count("hc_count", kMaxStrands), spec.hidden_size};
  const GatedConnectionSpec connection{strands, settings.required_count("hc_lowrank", kMaxRank), spec.norm};
  spec.strands = strands;
  spec.final_norm.clear();
  MixtureSpec mixture = read_qwen_mixture(settings, spec);
  mixture.routing.normalize = settings.flag("norm_topk_prob").value_or(true);

  const Plan<Layer> plain = plan_gated_layer(connection, {read_qwen4_mixers(config, spec), plan_mixture(mixture)});
  std::vector<Plan<Layer>> layers(spec.layers, plain);
  for (const auto& [layer, ngrams] : read_ngram_layers(settings, spec)) {
    layers[layer] =
        plan_ngram_layer({strands, ngrams, read_taps(settings, "ple_conv_kernel_size", 4), spec.norm}, plain);
  }
  return {spec, by_layer(layers), [connection](const Loader& loader) { return load_gated_head(loader, connection); }};
}

}  // namespace

std::vector<Family> qwen4_exp_families() {
  return {{"Qwen4ExpForCausalLM", "qwen4_exp_text", describe_qwen4_exp},
          {"Qwen4ExpForConditionalGeneration", "qwen4_exp", describe_qwen4_exp}};
}

}  // namespace estafet
