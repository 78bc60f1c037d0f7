#include <string>

#include "model/pooling/encoder.h"
#include "model/settings/common.h"
#include "model/settings/rope.h"

namespace estafet {
namespace {

NormForm read_modern_bert_norm(const Settings& settings) {
  return {.epsilon = settings.positive_float("norm_eps", 1e-5),
          .kind = settings.flag("norm_bias").value_or(false) ? NormKind::kBiasedLayer : NormKind::kLayer};
}

// Published files give each kind of layer's base under a key of its own.
RopeTable read_modern_bert_rope(const ModelConfig& config, bool slides, int head_size) {
  RopeSettings rope = read_rope_settings(config.settings, slides ? "sliding_attention" : "full_attention");
  if (!rope.parameters.has("rope_theta")) {
    rope.theta = slides ? config.settings.positive("local_rope_theta").value_or(10000)
                        : config.settings.positive("global_rope_theta").value_or(160000);
  }
  return make_whole_rope(config, rope, head_size);
}

EncoderWeights load_modern_bert(const ModelConfig& config, const Loader& root) {
  const Settings& settings = config.settings;
  settings.require_flag("is_causal", false);
  const NormForm norm = read_modern_bert_norm(settings);
  const Gating gating = read_encoder_activation(settings, "hidden_activation");
  const bool attention_bias = settings.flag("attention_bias").value_or(false);
  const bool mlp_bias = settings.flag("mlp_bias").value_or(false);
  const int reach = settings.count("local_attention").value_or(128) / 2;
  if (reach == 0) settings.reject("local_attention", "it must be at least 2");
  EncoderWeights weights = read_encoder_shape(settings);
  const int size = weights.hidden_size;
  const int inner_size = weights.mlp_size;
  const int period = settings.count("global_attn_every_n_layers").value_or(3);
  const LayerSet slides =
      choose_layers(settings, count_of(weights.layers), {.chosen = {"sliding_attention"}, .others = {"full_attention"}},
                    [period](int layer) { return layer % period != 0; });

  const Loader body = root.has("embeddings.tok_embeddings.weight") ? root : root.under("model");
  weights.words =
      body.used_by(0).whole_linear("embeddings.tok_embeddings", weights.vocabulary_size, size, /*sensitive=*/true);
  weights.embedding_norm = body.norm("embeddings.norm", size, norm);
  for (int index = 0; index < count_of(weights.layers); ++index) {
    EncoderLayer& layer = weights.layers[index];
    const Loader at = body.under(fmt::format("layers.{}", index));
    // The embedding's norm serves the first layer.
    if (index > 0) layer.attention_norm = at.norm("attn_norm", size, norm);
    layer.queries_keys_values = at.linear(at.sources({all_rows("attn.Wqkv", 3 * size)}, size, attention_bias));
    layer.rope = at.rope(read_modern_bert_rope(config, slides[index], layer.attention.head_size));
    layer.attention.reach = slides[index] ? reach : 0;
    layer.attention_output = at.linear(at.sources({all_rows("attn.Wo", size)}, size, attention_bias));
    layer.mlp_norm = at.norm("mlp_norm", size, norm);
    LinearSource inner =
        at.fused_sources({"mlp.Wi", 2 * inner_size, {{0, inner_size}, {inner_size, 2 * inner_size}}}, size, mlp_bias);
    inner.gated = true;
    inner.gating = gating;
    layer.inner = at.linear(inner);
    layer.outer = at.linear(at.sources({all_rows("mlp.Wo", size)}, inner_size, mlp_bias));
    at.record(layer.attention.reach, gating.normal);
  }
  weights.final_norm = body.norm("final_norm", size, norm);
  return weights;
}

void load_modern_bert_classifier(const Settings& settings, const Loader& root, int labels, PoolingHead& head) {
  head.add_dense(root, "head.dense",
                 {.outputs = head.size(),
                  .bias = settings.flag("classifier_bias").value_or(false),
                  .curve = read_encoder_activation(settings, "classifier_activation")});
  head.add_norm(root.norm("head.norm", head.size(), read_modern_bert_norm(settings)));
  head.add_dense(root, "classifier", {.outputs = labels});
}

}  // namespace

std::vector<EncoderFamily> modern_bert_encoders() {
  return {{"ModernBert", "modernbert", load_modern_bert, load_modern_bert_classifier}};
}

}  // namespace estafet
