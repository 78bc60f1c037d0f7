#include <string>

#include "model/pooling/encoder.h"

// BERT, and RoBERTa with its kin. They differ in how they count positions, and in the names of their classifiers.

namespace estafet {
namespace {

constexpr int kMostTokenTypes = 256;

Loader at_bert_body(const Loader& loader) {
  const std::string prefix = loader.spelling({"", "bert.", "roberta."}, "embeddings.word_embeddings.weight");
  return loader.under(std::string_view(prefix).substr(0, prefix.rfind('.')));
}

// The first checkpoints call a norm's tensors gamma and beta.
std::unique_ptr<Norm> load_bert_norm(const Loader& block, int size, float epsilon) {
  const Loader loader = block.under("LayerNorm");
  const TensorSource gains = loader.tensor(loader.spelling({"weight", "gamma"}, ""), {size});
  const TensorSource biases = loader.tensor(loader.spelling({"bias", "beta"}, ""), {size});
  return loader.layer_norm(gains, &biases, {.epsilon = epsilon, .kind = NormKind::kBiasedLayer});
}

EncoderWeights load_bert(const ModelConfig& config, const Loader& root) {
  const Settings& settings = config.settings;
  settings.require_text("position_embedding_type", {"absolute"});
  settings.require_flag("is_decoder", false);
  const float epsilon = settings.positive_float("layer_norm_eps", 1e-12);
  const Gating curve = read_encoder_activation(settings, "hidden_act");
  const int types = settings.has("type_vocab_size") ? settings.required_count("type_vocab_size", kMostTokenTypes) : 2;
  EncoderWeights weights = read_encoder_shape(settings);
  weights.norms_follow = true;
  const int size = weights.hidden_size;
  root.record(epsilon, curve.normal);

  const Loader body = at_bert_body(root);
  const Loader tables = body.under("embeddings").used_by(0);
  weights.words = tables.whole_linear("word_embeddings", weights.vocabulary_size, size, /*sensitive=*/true);
  weights.types = tables.values(tables.tensor("token_type_embeddings.weight", {types, size}));
  weights.positions = tables.values(tables.tensor("position_embeddings.weight", {weights.most_tokens, size}));
  weights.embedding_norm = load_bert_norm(tables, size, epsilon);
  for (int index = 0; EncoderLayer& layer : weights.layers) {
    const Loader at = body.under(fmt::format("encoder.layer.{}", index++));
    layer.queries_keys_values =
        at.linear(at.sources({all_rows("attention.self.query", size), all_rows("attention.self.key", size),
                              all_rows("attention.self.value", size, /*sensitive=*/true)},
                             size, /*bias=*/true));
    layer.attention_output = at.linear(at.sources({all_rows("attention.output.dense", size)}, size, /*bias=*/true));
    layer.attention_norm = load_bert_norm(at.under("attention.output"), size, epsilon);
    LinearSource inner = at.sources({all_rows("intermediate.dense", weights.mlp_size)}, size, /*bias=*/true);
    inner.gating = curve;
    inner.activation = Activation::kSmooth;
    layer.inner = at.linear(inner);
    layer.outer = at.linear(at.sources({all_rows("output.dense", size)}, weights.mlp_size, /*bias=*/true));
    layer.mlp_norm = load_bert_norm(at.under("output"), size, epsilon);
  }
  return weights;
}

EncoderWeights load_roberta(const ModelConfig& config, const Loader& root) {
  EncoderWeights weights = load_bert(config, root);
  const int padding = config.settings.integer("pad_token_id").value_or(1);
  if (padding < 0 || padding >= weights.most_tokens - 1) {
    config.settings.reject("pad_token_id", "positions start behind it, so it must be below max_position_embeddings");
  }
  weights.padding = padding;
  weights.most_tokens -= padding + 1;
  root.record(padding);
  return weights;
}

void load_bert_classifier(const Settings& /*settings*/, const Loader& root, int labels, PoolingHead& head) {
  head.add_dense(at_bert_body(root), "pooler.dense", {.outputs = head.size(), .tanh = true});
  head.add_dense(root, "classifier", {.outputs = labels});
}

void load_roberta_classifier(const Settings& /*settings*/, const Loader& root, int labels, PoolingHead& head) {
  head.add_dense(root, "classifier.dense", {.outputs = head.size(), .tanh = true});
  head.add_dense(root, "classifier.out_proj", {.outputs = labels});
}

}  // namespace

std::vector<EncoderFamily> bert_encoders() {
  return {{"Bert", "bert", load_bert, load_bert_classifier},
          {"Roberta", "roberta", load_roberta, load_roberta_classifier},
          {"XLMRoberta", "xlm-roberta", load_roberta, load_roberta_classifier},
          {"Camembert", "camembert", load_roberta, load_roberta_classifier}};
}

}  // namespace estafet
